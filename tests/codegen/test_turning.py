"""A block's narrow tensors lie with time innermost, where that pays."""

import pytest

from tests.codegen.drivers.test_blocks import convert, floats, parsed, streamed
from tests.converter.random_models import assert_close, onnxruntime_outputs


def wavenet(wide, narrow, pads):
    """With a short tape and a long one, a depthwise layer, and two widths."""
    body = f"""
        a = Conv(x, wa, ba) b = Conv<dilations=[2], pads=[4, 0]>(a, wb, bb) t = Tanh(b) c = Add(t, a)
        d = Conv(c, wd, bd) e = Conv<dilations=[37], pads={list(pads)}>(d, we, be) s = Sigmoid(e) f = Mul(s, d)
        g = Conv<group={narrow}, pads=[3, 0]>(f, wg, bg) y = Conv(g, wy, by)"""
    shapes = {"a": (wide, 1, 1), "b": (wide, wide, 3), "d": (narrow, wide, 1), "e": (narrow, narrow, 3)}
    shapes |= {"g": (narrow, 1, 4), "y": (1, narrow, 1)}
    weights = {f"w{n}": shape for n, shape in shapes.items()} | {f"b{n}": shape[:1] for n, shape in shapes.items()}
    return parsed("(float[1,1,T] x) => (float[1,1,T] y)", body, **weights)


def layers_along_rows(conversion):
    return sum("along rows" in key for site in conversion.compiled.program.sites for key in site.candidates)


@pytest.mark.parametrize(
    ("widths", "pads", "frames"), [((3, 2), (74, 0), 64), ((6, 3), (37, 37), 35), ((5, 2), (0, 74), 128)]
)
def test_a_narrow_wavenet_runs_along_time(widths, pads, frames):
    conversion, x = convert(model := wavenet(*widths, pads), frames_per_step=frames), floats(1, 1, 700)
    assert layers_along_rows(conversion) == 6
    assert_close(streamed(conversion, x, frames), onnxruntime_outputs(model, {"x": x})[0])


def test_wide_layers_beside_narrow_ones_stay_as_they_are():
    conversion, x = convert(model := wavenet(48, 2, (74, 0)), frames_per_step=64), floats(1, 1, 300)
    assert layers_along_rows(conversion) in (3, 4)
    assert_close(streamed(conversion, x, 64), onnxruntime_outputs(model, {"x": x})[0])
