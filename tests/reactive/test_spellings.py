"""Framing, padding, resizing and cropping as exporters write them, against their runtimes on the whole sequence."""

import numpy as np
import onnx
import onnxruntime
import pytest

import converter
from tests.frontends.tflite_support import Net, Options, i32, micro

RNG = np.random.default_rng(0)
CONSTANTS = {
    **{f"n{number}": np.array(number) for number in range(5)},
    **{f"v{number}": np.array([number]) for number in (0, 1, 2, 20, 23, 24)},
    "within": np.array([[0, 1, 2, 3, 4]]),
    "overlapping": np.arange(0, 20, 3)[:, None] + np.arange(5),
    "w": RNG.normal(size=(3, 3, 3)).astype(np.float32),
    "filters": RNG.normal(size=(2, 5, 2)).astype(np.float32),
    "bias": RNG.normal(size=3).astype(np.float32),
    "twice": np.array([1, 1, 2], np.float32),
    "around": np.array([0, 0, 1, 0, 0, 1]),
    "back": np.array([-2]),
    "far": np.array([1 << 40]),
    "margin": np.array([0, 0, 2, 0, 0, 0]),
}
FILTERED = "f = Gather<axis=1>(x, {}) g = Transpose<perm=[0,2,1]>(f) y = Conv<pads=[1,0]>(g, filters)"
LENGTH = "s = Shape(x) t = Gather(s, n1) stop = Sub(t, n4) "
ROWS = " column = Unsqueeze(starts, v1) places = Add(column, within) "


def model_of(folder, shape, body):
    model = onnx.parser.parse_model(
        f'<ir_version: 8, opset_import: ["": 17]> g (float{shape} x) => (float[A, B, C] y) {{ {body} }}'
    )
    used = {name for node in model.graph.node for name in node.input}
    model.graph.initializer.extend(onnx.numpy_helper.from_array(v, k) for k, v in CONSTANTS.items() if k in used)
    for node in model.graph.node:
        node.name = node.output[0]
    onnx.save(model, path := folder / f"model{len(list(folder.iterdir()))}.onnx")
    return path


def assert_streams(runner, reference, shape):
    x, axis = RNG.normal(size=shape).astype(np.float32), runner.inputs[0].time_axis
    runner.reset()
    calls = [runner.step(frame) for frame in np.split(x, shape[axis], axis)] + runner.flush()
    given = np.concatenate([y for (y,) in calls if y is not None], runner.outputs[0].time_axis)
    (wanted,) = onnxruntime.InferenceSession(reference).run(None, {"x": x})
    np.testing.assert_allclose(given, wanted, 0, 5e-5 * np.abs(wanted).max(), strict=True)


@pytest.mark.parametrize(
    ("length", "body"),
    [
        (24, FILTERED.format("overlapping")),
        ("T", LENGTH + "starts = Range(n0, stop, n3)" + ROWS + FILTERED.format("places")),
        (
            "T",
            LENGTH
            + "up = Add(stop, n2) count = Div(up, n3) k = Range(n0, count, n1) starts = Mul(k, n3)"
            + ROWS
            + FILTERED.format("places"),
        ),
    ],
    ids=["constant", "range", "scaled range"],
)
def test_raw_audio_is_framed_sample_by_sample(tmp_path, length, body):
    path = model_of(tmp_path, f"[1, {length}]", body)
    runner = converter.convert(path, streaming=True).load()
    assert (runner.outputs[0].first_tick, runner.outputs[0].period) == (5, 3)
    for samples in (5, 22, 23, 24) if length == "T" else (24,):
        assert_streams(runner, path, (1, samples))


def test_a_crop_to_the_length_of_a_skip_connection_follows_that_length(tmp_path):
    body = (
        "d = Conv<pads=[2,0], strides=[2]>(x, w, bias) u = Resize(d,, twice) {} c = Slice(u, v0, {}, v2) y = Add(c, x)"
    )
    fixed = model_of(tmp_path, "[1, 3, 23]", body.format("", "v23"))
    free = model_of(tmp_path, "[1, 3, T]", body.format("t = Shape<start=2>(x)", "t"))
    runner = converter.convert(fixed, streaming=True, continuous=True).load()
    for frames in (1, 2, 30, 31):
        assert_streams(runner, free, (1, 3, frames))


def test_a_slice_that_may_mean_the_last_few_frames_is_pointed_out(tmp_path):
    path = model_of(tmp_path, "[1, 3, 24]", "c = Conv<pads=[2,0]>(x, w, bias) y = Slice(c, v20, v24, v2)")
    assert "4 of 24 frames pass" in converter.convert(path, streaming=True, continuous=True).summary


@pytest.mark.parametrize(("length", "continuous"), [(24, False), (24, True), ("T", False)])
@pytest.mark.parametrize(
    ("padding", "first_tick"),
    [
        ('Pad<mode="edge">(x, margin)', 1),
        ('Pad<mode="reflect">(x, margin)', 3),
        ('Pad<mode="edge">(x, around)', 2),
        ('Pad<mode="reflect">(x, around)', 2),
        ("Concat<axis=2>(first, first, x)", 1),
    ],
)
def test_padding_with_frames_streams(tmp_path, padding, first_tick, length, continuous):
    body = f"first = Slice(x, v0, v1, v2) padded = {padding} y = Conv(padded, w, bias)"
    conversion = converter.convert(model_of(tmp_path, f"[1, 3, {length}]", body), streaming=True, continuous=continuous)
    runner, free = conversion.load(), model_of(tmp_path, "[1, 3, T]", body)
    assert runner.outputs[0].first_tick == first_tick and "buffered" not in conversion.summary
    for frames in (3, 4, 31) if continuous or length == "T" else (24,):
        assert_streams(runner, free, (1, 3, frames))


@pytest.mark.parametrize(
    ("dtype", "factor", "centred", "continuous"),
    [(np.float32, 3, True, True), (np.float32, 2, False, False), (np.int8, 2, True, False), (np.int8, 4, False, True)],
)
def test_bilinear_upsampling_streams(tmp_path, dtype, factor, centred, continuous):
    def network(frames):
        net, described = Net(), {"scale": 0.1, "zero_point": -7} if dtype == np.int8 else {}
        x = net.input(RNG.integers(-128, 128, (1, frames, 5, 3)).astype(dtype), **described)
        options, out = Options("ResizeBilinear", half_pixel_centers=centred), net.like(x, (1, frames * factor, 10, 3))
        net.output(net.op("RESIZE_BILINEAR", x, i32(frames * factor, 10), out=out, options=options))
        return net

    (path := tmp_path / "resize.tflite").write_bytes(network(9).content())
    runner = converter.convert(path, streaming=True, time_axis=1, continuous=continuous).load()
    assert (runner.outputs[0].first_tick, runner.outputs[0].period) == (1, 1)
    for net in map(network, (1, 2, 14) if continuous else (9,)):
        ((wanted,),), (x,) = micro(net.content(), [net.feeds]), net.feeds
        runner.reset()
        calls = [runner.step(frame) for frame in np.split(x, x.shape[1], 1)] + runner.flush()
        given = np.concatenate([y for (y,) in calls], 1)
        np.testing.assert_allclose(given, wanted, 0, 5e-5 * 128 * (dtype == np.float32), strict=True)


def test_edge_padding_before_a_state_port_does_not_restart_on_each_call(tmp_path):
    model = onnx.parser.parse_model(
        """<ir_version: 8, opset_import: ["": 17]>
        g (float[1, 3, T] x, float[1, 3, 1] h) => (float[1, 3, T] y, float[1, 3, 1] hn)
        <int64[6] margin = {0, 0, 1, 0, 0, 0}, float[3, 1, 2] w = {1, 2, 3, 4, 5, 6}>
        { p = Pad<mode="edge">(x, margin) c = Conv<group=3>(p, w) y = Add(c, h) hn = Identity(h) }"""
    )
    onnx.save(model, path := tmp_path / "state.onnx")
    runner, x = converter.convert(path, streaming=True).load(), RNG.normal(size=(1, 3, 7)).astype(np.float32)
    wanted, _ = onnxruntime.InferenceSession(path).run(None, {"x": x, "h": np.zeros((1, 3, 1), np.float32)})
    given = np.concatenate([runner.step(frame)[0] for frame in np.split(x, 7, 2)], 2)
    np.testing.assert_allclose(given, wanted, 0, 5e-5 * np.abs(wanted).max(), strict=True)


@pytest.mark.parametrize("length", [24, "T"])
def test_circular_padding_is_refused_on_an_endless_stream(tmp_path, length):
    body = "last = Slice(x, back, far, v2) padded = Concat<axis=2>(last, x) y = Conv(padded, w, bias)"
    with pytest.raises(converter.Refusal, match="once per window"):
        converter.convert(model_of(tmp_path, f"[1, 3, {length}]", body), streaming=True, continuous=length != "T")


@pytest.mark.parametrize("length", [24, "T"])
def test_an_empty_stream_and_a_second_flush_give_nothing(tmp_path, length):
    path = model_of(tmp_path, f"[1, 3, {length}]", "c = Conv<pads=[2,2]>(x, w, bias) y = Conv<pads=[1,1]>(c, w, bias)")
    runner = converter.convert(path, streaming=True).load()
    assert runner.flush() == []
    for frames in (1, 2, 9) if length == "T" else (24,):
        assert_streams(runner, path, (1, 3, frames))
        assert runner.flush() == []
