"""Framing and overlap-add stream in each of their spellings."""

import numpy as np
import pytest

import converter
from tests.frontends.onnx_support import Input, check, compare, floats, ints, operations, parse, reference, single

FRAMES = """
    length = Shape<start=1>(x)
    last = Sub(length, six)
    stop = Squeeze(last)
    starts = Range(zero, stop, hop)
    column = Unsqueeze(starts, one)
    places = Add(column, within)
    taken = Gather<axis=1>(x, places)
    mixed = MatMul(taken, w)
    frames = Tanh(mixed)
    size = Shape(frames)
    windows = Expand(window, size)
"""
SUMS = {
    "Col2Im": """
        {y}_t = Transpose<perm=[0, 2, 1]>({x})
        {y}_size = Concat<axis=0>(one, length)
        {y}_block = Concat<axis=0>(one, seven)
        {y}_image = Col2Im<strides=[1, 3]>({y}_t, {y}_size, {y}_block)
        {y} = Reshape({y}_image, row)""",
    "ScatterND": """
        {y}_zeros = ConstantOfShape(length)
        {y}_at = Unsqueeze(places, end)
        {y}_rows = Squeeze({x}, first)
        {y}_sum = ScatterND<reduction="add">({y}_zeros, {y}_at, {y}_rows)
        {y} = Reshape({y}_sum, row)""",
    "ScatterElements": """
        {y}_at = Reshape(places, row)
        {y}_rows = Reshape({x}, row)
        {y} = ScatterElements<axis=1, reduction="add">(x, {y}_at, {y}_rows)""",
    "ConvTranspose": """
        {y}_t = Transpose<perm=[0, 2, 1]>({x})
        {y}_sum = ConvTranspose<strides=[3]>({y}_t, basis)
        {y} = Reshape({y}_sum, row)""",
}


def enhancer(spelling, length):
    """Frames of 7 with a hop of 3, divided by the sum of their windows."""
    sums = SUMS[spelling].format(x="frames", y="total") + SUMS[spelling].format(x="windows", y="weight")
    text = (
        f"m (float[1, {length}] x) => (float[1, N] y) {{ {FRAMES} {sums} \n d = Add(weight, tiny) y = Div(total, d) }}"
    )
    numbers = {
        "zero": np.int64(0),
        "hop": np.int64(3),
        "first": ints(0),
        "one": ints(1),
        "six": ints(6),
        "seven": ints(7),
    }
    weights = {"w": floats(7, 7), "window": abs(floats(7)), "basis": abs(floats(7, 1, 7)), "tiny": np.float32(9)}
    return parse(text, end=ints(-1), row=ints(1, -1), within=np.arange(7), **numbers, **weights)


def streamed(result, x, guess=None):
    assert [guess in text for text in result.warnings] == [True] if guess else not result.warnings
    loaded = result.load()
    calls = [loaded.step(x[:, t : t + 1]) for t in range(x.shape[1])] + loaded.flush()
    return [y for (y,) in calls if y is not None], next(t for t, (y,) in enumerate(calls, 1) if y is not None)


@pytest.mark.parametrize("length", ["T", 23])
@pytest.mark.parametrize("spelling", SUMS)
def test_a_normalised_overlap_add_streams(spelling, length):
    source, x = enhancer(spelling, length), floats(1, 23)
    given, first_tick = streamed(converter.convert(source, streaming=True), x)
    compare([np.concatenate(given, 1)], reference(source, {"x": x}))
    assert first_tick == 7


@pytest.mark.parametrize("spelling", ["Col2Im", "ConvTranspose"])
def test_a_fixed_sum_of_windows_goes_on_under_continuous(spelling):
    result = converter.convert(enhancer(spelling, 40), streaming=True, continuous=True)
    for length in (7, 10, 13, 61):
        x = floats(1, length)
        given, _ = streamed(result, x, "taken for a sum of overlapping windows")
        compare([np.concatenate(given, 1)], reference(enhancer(spelling, "T"), {"x": x}))


def test_a_trim_before_blocks_keeps_whole_blocks_under_continuous():
    text = "m (float[1, 23] x) => (float[1, 5, 4] y) { t = Slice(x, start, stop, axis) y = Reshape(t, blocks) }"
    source = parse(text, start=ints(0), stop=ints(20), axis=ints(1), blocks=ints(1, 5, 4))
    x = floats(1, 33)
    result = converter.convert(source, streaming=True, continuous=True, time_axis=1)
    given, first_tick = streamed(result, x, "taken to keep whole blocks of 4")
    compare([np.concatenate(given, 1)], [x[:, :32].reshape(1, 8, 4)])
    assert first_tick == 4


def test_a_long_window_takes_no_more_work_or_weights():
    """Its indices and its sum of windows are too large for the builder to fold."""
    short, long = (converter.convert(enhancer("ConvTranspose", n), streaming=True) for n in (40, 3001))
    assert not long.warnings
    assert all(long.manifest[key] == short.manifest[key] for key in ("macs_per_step", "weight_bytes"))


def test_overlapping_windows_share_their_frames():
    source, x = (
        parse(
            "m (float[1, 25] x) => (float[1, 7, 7] y) { t = Gather<axis=1>(x, at) y = MatMul(t, w) }",
            at=np.add.outer(3 * np.arange(7), np.arange(7)),
            w=floats(7, 7),
        ),
        floats(1, 37),
    )
    result = converter.convert(source, streaming=True, hop=6)
    compare(streamed(result, x)[0], [reference(source, {"x": x[:, t : t + 25]})[0] for t in (0, 6, 12)])
    assert result.manifest["macs_per_step"] == 7 * 7


@pytest.mark.parametrize(
    ("places", "is_overlap_add"),
    [
        ([1, 2, 3, 3, 4, 5, 5, 6, 7], True),
        ([0, 3, 6, 1, 4, 7, 2, 5, 8], True),
        ([0, 2, 4, 6, 1, 3, 5, 7, 2, 4, 6, 8], True),
        ([0, 1, 3, 2, 3, 5], False),
        ([0, 1, 2, 2, 3, 4, 5, 6, 7], False),
        ([-2, -1, 0, 0, 1, 2], False),
    ],
)
def test_only_evenly_spaced_frames_are_overlap_add(places, is_overlap_add):
    at, x = np.tile(ints(*places), (2, 1)), Input(floats(2, 11))
    model = check(*single("ScatterElements", [x, at, Input(floats(*at.shape))], axis=1, reduction="add"))
    assert is_overlap_add == (not operations(model, "scan"))


@pytest.mark.parametrize(("starts", "first_tick"), [([0, 3, 6, 9, 12], 7), ([0, 3, 6, 8, 12], 19)])
def test_an_unrolled_loop_streams_if_its_frames_are_evenly_spaced(starts, first_tick):
    steps = "".join(f"f{i} = Gather<axis=1>(f, i{i}) p{i} = Pad(f{i}, m{i}) " for i in range(5))
    body = f"t = Gather<axis=1>(x, at) f = Tanh(t) {steps} y = Sum(p0, p1, p2, p3, p4)"
    text = f"m (float[1, 19] x) => (float[1, 19] y) {{ {body} }}"
    numbers = {f"i{i}": np.int64(i) for i in range(5)} | {f"m{i}": ints(0, n, 0, 12 - n) for i, n in enumerate(starts)}
    source, x = parse(text, at=np.add.outer(3 * np.arange(5), np.arange(7)), **numbers), floats(1, 19)
    loaded = converter.convert(source, streaming=True).load()
    calls = [loaded.step(x[:, t : t + 1])[0] for t in range(19)]
    compare([np.concatenate([y for y in calls if y is not None], 1)], reference(source, {"x": x}))
    assert (calls[6] is not None) == (first_tick == 7)


def test_rows_with_indices_of_their_own_are_no_overlap_add():
    at = np.array([[0, 1, 1, 2], [1, 2, 2, 3]])
    check(*single("ScatterElements", [Input(floats(2, 5)), at, Input(floats(2, 4))], axis=1, reduction="add"))
