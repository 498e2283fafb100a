"""Three classic lowerings to TOSA, from a model's text to ours. Arm's reference model then has to match the runtime."""

import re

import numpy as np

import converter
from tests.converter.export_support import assert_same, random_array, reference, validate
from tests.frontends import onnx_support
from tests.frontends.tflite_support import Net, Options, micro


def check(source, expected_text, feeds, expected, folder):
    """Compares the operators other than constants, without their locations."""
    conversion = converter.convert(source, name="m", emit=["mlir", "tosa"])
    conversion.save(folder)
    text = (folder / "m.mlir").read_text()
    found = re.findall(r'"tosa\.(?!const)(\w+)"\(.*?\)( <\{.*\}>)? : .* -> tensor<(\w+)>', text)
    assert [f"{name}{attributes} -> {type}" for name, attributes, type in found] == expected_text
    validate(folder / "m.mlir")
    (got,) = reference(folder / "m.tosa", feeds, [conversion.manifest["outputs"][0]["name"]])
    assert_same(got, expected)
    return text


def check_onnx(text, expected_text, shapes, folder):
    model, rng = onnx_support.parse(text), np.random.default_rng(0)
    feeds = {name: random_array(rng, np.float32, shape) for name, shape in shapes.items()}
    return check(model, expected_text, feeds, onnx_support.reference(model, feeds)[0], folder)


def test_a_broadcast_matmul_is_one_product_of_rank_3(tmp_path):
    check_onnx(
        "g (float[4,8,16,32] a, float[8,32,17] b) => (float[4,8,16,17] y) { y = MatMul(a, b) }",
        [
            "transpose <{perms = array<i32: 1, 0, 2, 3>}> -> 8x4x16x32xf32",
            "reshape -> 8x64x32xf32",
            "matmul -> 8x64x17xf32",
            "reshape -> 8x4x16x17xf32",
            "transpose <{perms = array<i32: 1, 0, 2, 3>}> -> 4x8x16x17xf32",
        ],
        {"a": (4, 8, 16, 32), "b": (8, 32, 17)},
        tmp_path,
    )


def test_gather_nd_is_one_gather_of_flat_indices(tmp_path):
    text = check_onnx(
        """g (float[1,32,32,8] x) => (float[3,3,32,8] y)
        <int64[3,3,2] at = {0,1, 0,19, 0,30, 0,10, 0,7, 0,9, 0,2, 0,24, 0,31}> { y = GatherND(x, at) }""",
        ["reshape -> 1x32x256xf32", "gather -> 1x9x256xf32", "reshape -> 3x3x32x8xf32"],
        {"x": (1, 32, 32, 8)},
        tmp_path,
    )
    assert "dense<[[1, 19, 30, 10, 7, 9, 2, 24, 31]]> : tensor<1x9xi32>" in text


def test_an_int16_convolution_sums_in_48_bits(tmp_path):
    net, rng, scales = Net(), np.random.default_rng(0), np.linspace(0.002, 0.01, 16, dtype=np.float32)
    x = net.input(random_array(rng, np.int16, (1, 32, 32, 8)), scale=2**-14)
    weights = net.constant(random_array(rng, np.int8, (16, 1, 1, 8)), scale=scales)
    bias = net.constant(random_array(rng, np.int64, 16), scale=scales * 2**-14)
    options = Options("Conv2D", stride_h=1, stride_w=1, padding="SAME", fused_activation_function="RELU6")
    result = net.tensor((1, 32, 32, 16), np.int16, 6 / 32767)
    net.output(net.op("CONV_2D", x, weights, bias, out=result, options=options))
    (tmp_path / "conv.tflite").write_bytes(net.content())
    expected_text = [
        "conv2d <{acc_type = i48, dilation = array<i64: 1, 1>, local_bound = false, pad = array<i64: 0, 0, 0, 0>, "
        "stride = array<i64: 1, 1>}> -> 1x32x32x16xi48",
        "rescale <{input_unsigned = false, output_unsigned = false, per_channel = true, "
        "rounding_mode = #tosa.rounding_mode<SINGLE_ROUND>, scale32 = false}> -> 1x32x32x16xi16",
        "clamp <{max_val = 32767 : i16, min_val = 0 : i16, nan_mode = #tosa.nan_mode<PROPAGATE>}> -> 1x32x32x16xi16",
    ]
    expected = micro(net.content(), [net.feeds])[0][0]
    check(tmp_path / "conv.tflite", expected_text, {"t0": net.feeds[0]}, expected, tmp_path)
