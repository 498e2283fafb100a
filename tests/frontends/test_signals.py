"""Fourier transforms, top-k and 3-D layers in ONNX and TFLite, against onnxruntime and LiteRT."""

import numpy as np
import pytest

import converter
from midlevel_tosa.errors import Refusal
from tests.frontends import tflite_support
from tests.frontends.onnx_support import Input, check, check_operator, compare, data, floats, ints, reference, single
from tests.frontends.tflite_support import Net, Options, i32


@pytest.mark.parametrize("length", [None, 7, 64])
@pytest.mark.parametrize(
    ("parts", "attributes"), [(1, {}), (1, {"onesided": 1}), (1, {"inverse": 1}), (2, {}), (2, {"inverse": 1})]
)
def test_dft(length, parts, attributes):
    length = length and np.int64(length)
    check_operator("DFT", data(2, 32, 3, parts), length, opset=17, **attributes)
    check_operator("DFT", data(2, 3, 10, parts), length, np.int64(-2), **attributes)


def test_dft_back_to_a_real_signal():
    x = data(2, 33, 2)
    expected = np.fft.irfft(x.array[..., 0] + 1j * x.array[..., 1])[..., None].astype(np.float32)
    check(*single("DFT", [x], inverse=1, onesided=1), expected=[expected], jit=True)


@pytest.mark.parametrize(("window", "length", "onesided"), [(floats(32), None, 1), (None, 20, 1), (floats(8), 8, 0)])
def test_stft(window, length, onesided):
    check_operator("STFT", data(2, 101, 1), np.int64(6), window, length and np.int64(length), onesided=onesided)


@pytest.mark.parametrize(("time", "options"), [(1, {}), (1, {"frames_per_step": 10}), (None, {"time_axis": 1})])
def test_stft_streams(time, options):
    source, feeds = single("STFT", [data(1, 230, 1, time=time), np.int64(10), floats(64)])
    conversion, step = converter.convert(source, streaming=True, **options), options.get("frames_per_step", 1)
    model = conversion.load()
    ticks = [model.step(feeds["in0"][:, i : i + step]) for i in range(0, 230, step)]
    compare([np.concatenate([y for (y,) in ticks if y is not None], 1)], reference(source, feeds))
    assert conversion.manifest["outputs"][0]["first_tick"] == -(-64 // step)
    assert conversion.manifest["state_bytes"] < 4 * 100


@pytest.mark.parametrize("kind", ["HannWindow", "HammingWindow", "BlackmanWindow"])
@pytest.mark.parametrize("periodic", [0, 1])
def test_windows(kind, periodic):
    check_operator(kind, np.int32(13), periodic=periodic)


@pytest.mark.parametrize("sizes", [(8, 16, 8192, 0, 4096), (40, 256, 8000, 20, 3800), (80, 400, 16000, 0, 8000)])
def test_mel_weights(sizes):
    check_operator("MelWeightMatrix", *map(np.int64, sizes[:3]), *map(np.float32, sizes[3:]))


@pytest.mark.parametrize("attributes", [{}, {"axis": 0, "largest": 0}])
def test_top_k(attributes):
    ties = Input(np.round(floats(5, 2, 9) * 2).astype(np.int64))
    for x in (data(5, 2, 9), ties):
        check(*single("TopK", [x, ints(4)], outputs=2, **attributes), jit=True)
    check_operator("TopK", data(3, 7), k=2, outputs=2, opset=9)


@pytest.mark.parametrize(
    "attributes",
    [
        {"pads": [1, 0, 2, 2, 1, 0], "strides": [2, 1, 3]},
        {"dilations": [2, 1, 2], "group": 2},
        {"auto_pad": "SAME_LOWER", "strides": [2, 2, 1], "group": 4},
    ],
)
def test_convolution_of_volumes(attributes):
    x, groups = data(2, 4, 6, 5, 7), attributes.get("group", 1)
    check_operator("Conv", x, floats(12, 4 // groups, 3, 2, 3), floats(12), **attributes)
    check_operator("ConvTranspose", x, floats(4, 3, 3, 2, 3), floats(3 * groups), **attributes)


@pytest.mark.parametrize("ceil_mode", [0, 1])
def test_pooling_of_volumes(ceil_mode):
    window = {"kernel_shape": [3, 2, 3], "strides": [2, 2, 1], "pads": [1, 0, 1, 1, 1, 0], "ceil_mode": ceil_mode}
    check_operator("MaxPool", data(2, 3, 6, 5, 7), dilations=[1, 1, 2], **window)
    for counted in (0, 1):
        check_operator("AveragePool", data(2, 3, 6, 5, 7), count_include_pad=counted, **window)


def test_a_video_streams_through_a_3d_convolution():
    source, feeds = single("Conv", [data(1, 2, 9, 4, 5, time=2), floats(3, 2, 3, 2, 2), floats(3)], pads=[1] * 6)
    model = converter.convert(source, streaming=True).load()
    ticks = [model.step(feeds["in0"][:, :, i]) for i in range(9)] + model.flush()
    compare([np.concatenate([y for (y,) in ticks if y is not None], 2)], reference(source, feeds))


@pytest.mark.parametrize("n", [75, 134, 400])
def test_long_transforms_that_are_no_power_of_two(n):
    x = data(3, n, 2)
    z = x.array[..., 0] + 1j * x.array[..., 1]
    cases = [(x, 0, np.fft.fft(z)), (Input(x.array[..., :1]), 1, np.fft.rfft(z.real))]
    for given, one_sided, y in cases:
        expected = np.stack([y.real, y.imag], -1).astype(np.float32)
        check(*single("DFT", [given], onesided=one_sided), expected=[expected], jit=n == 400)
    check(*single("DFT", [x], inverse=1, onesided=1), expected=[np.fft.irfft(z)[..., None].astype(np.float32)])


def spectrum(net):
    return net.op("RFFT2D", net.input(floats(3, 2, 50)), i32(4, 64), out=net.tensor((3, 4, 33), np.complex64))


def test_tflite_spectrum():
    net = Net()
    flat = net.op("RESHAPE", spectrum(net), i32(12, 33))
    net.output(*(net.op(kind, flat, out=net.tensor()) for kind in ("COMPLEX_ABS", "REAL", "IMAG")))
    tflite_support.check(net, compiled=True)


def test_tflite_complex_product():
    net = Net()
    z = spectrum(net)
    net.output(*(net.op(kind, net.op("MUL", z, z), out=net.tensor()) for kind in ("REAL", "IMAG")))
    tflite_support.check(net)


@pytest.mark.parametrize("logarithm", [False, True])
def test_tflite_complex_results_and_other_functions_are_refused(logarithm):
    net = Net()
    z = spectrum(net)
    net.output(net.op("REAL", net.op("LOG", z), out=net.tensor()) if logarithm else z)
    with pytest.raises(Refusal, match=r"complex.*Take the magnitude"):
        tflite_support.load(net)


def test_tflite_top_k_and_3d_convolution():
    net = Net()
    scores = net.input(np.round(floats(3, 11) * 2).astype(np.int8), scale=0.1, zero_point=3)
    net.output(*net.op("TOPK_V2", scores, np.int32(5), out=[net.like(scores), net.tensor(dtype=np.int32)]))
    steps = {"stride_d": 2, "stride_h": 1, "stride_w": 2, "dilation_h_factor": 2}
    options = Options("Conv3D", padding="SAME", fused_activation_function="RELU", **steps)
    net.output(net.op("CONV_3D", net.input(floats(2, 6, 5, 4, 3)), floats(3, 2, 3, 3, 5), floats(5), options=options))
    tflite_support.check(net, compiled=True)
