"""How free dimensions and the user's options decide the inputs' shapes."""

import numpy as np
import pytest

import frontends
from frontends.options import ImportOptions
from midlevel_tosa.dims import T
from midlevel_tosa.errors import Refusal
from tests.frontends.onnx_support import floats, parse

each = pytest.mark.parametrize


def rnn(x, h, batch_first):
    first = "Transpose<perm = [1, 0, 2]>(x)" if batch_first else "Identity(x)"
    text = f"""g (float[{x}, 3] x, float[1, {h}, 5] h) => (float[] y, float[] h2) {{
        frames = {first}
        y, h2 = RNN<hidden_size = 5>(frames, w, r, "", "", h)
    }}"""
    return parse(text, w=floats(1, 5, 3), r=floats(1, 5, 5))


def pointwise(shape):
    return parse(f"g (float[{shape}] x, float[{shape}] z) => (float[] y) {{ y = Add(x, z) }}")


def shapes(source, **options):
    return [argument.shape for argument in frontends.load(source, ImportOptions(**options)).graph.arguments]


@each(
    ("x", "h", "batch_first", "expected"),
    [
        ("p, q", "p", True, (1, T)),
        ("p, q", "q", False, (T, 1)),
        ("?, ?", "?", True, (1, T)),
        ("?, ?", "?", False, (T, 1)),
        ("p, 1", "1", False, (T, 1)),
        ("p, 9", "p", True, (1, 9)),
        ("9, q", "q", False, (9, 1)),
        ("1, q", "q", False, (1, 1)),
        ("1, 1", "?", False, (1, 1)),
    ],
)
def test_the_graph_tells_time_from_batch(x, h, batch_first, expected):
    source = rnn(x, h, batch_first)
    assert shapes(source, streaming=True) == [(*expected, 3), (1, 1, 5)]
    if T in expected:
        with pytest.raises(Refusal, match="--input-shape x="):
            shapes(source)
    else:
        assert shapes(source) == [(*expected, 3), (1, 1, 5)]


def test_without_a_recurrence_the_leading_axis_is_the_batch():
    assert shapes(pointwise("?, ?, 3"), streaming=True) == [(1, T, 3)] * 2
    assert shapes(pointwise("p, 3"), streaming=True) == [(1, 3)] * 2
    assert shapes(pointwise("p, q, 3"), streaming=True, time_axes={None: 0}) == [(T, 1, 3)] * 2


def test_a_dimension_that_is_named_as_time_is_never_the_batch():
    assert shapes(pointwise("time, 3"), streaming=True) == [(T, 3)] * 2
    assert shapes(pointwise("T, B, 3"), streaming=True) == [(T, 1, 3)] * 2
    with pytest.raises(Refusal, match="--input-shape"):
        shapes(pointwise("seq_len, 3"))


def test_a_given_shape_binds_dimensions_of_the_same_name():
    assert shapes(rnn("p, q", "p", True), input_shapes={"x": (2, 4, 3)}) == [(2, 4, 3), (1, 2, 5)]
    assert shapes(pointwise("p, q"), input_shapes={"z": (2, "T")}, streaming=True) == [(2, T)] * 2


def test_a_fixed_input_leaves_the_interface():
    model = frontends.load(pointwise("2, 3"), ImportOptions(fixed={"x": 1.5}))
    assert [port.name for port in model.inputs] == ["z"]


@each(
    ("shape", "options", "message"),
    [
        ("2, 3", {"input_shapes": {"xx": (2, 3)}}, "no input named 'xx'.*x, z"),
        ("2, 3", {"fixed": {"xx": 1}}, "no input named 'xx'.*x, z"),
        ("2, 3", {"input_shapes": {"x": (2, 4)}}, "does not fit"),
        ("2, 3", {"fixed": {"x": np.zeros(4)}}, "does not fit"),
        ("p, q", {"input_shapes": {"x": (0, 3)}}, "no shape"),
        ("p, q", {}, "--input-shape"),
        ("p, q, r", {"streaming": True}, "--input-shape"),
    ],
)
def test_refusals(shape, options, message):
    with pytest.raises(Refusal, match=message):
        shapes(pointwise(shape), **options)


def test_the_free_batch_of_a_state_is_not_time():
    text = """test (float[1, 3] x, float[2, ?, 3] state) => (y, next) {
        sum = Add(state, x)  next = Tanh(sum)  y = ReduceMax(next, axes) }"""
    source = parse(text, axes=np.array([0]))
    model = frontends.load(source, ImportOptions(streaming=True))
    assert model.graph.arguments[1].shape == (2, 1, 3)
    model = frontends.load(source, ImportOptions(streaming=True, time_axes={"state": 1}))
    assert model.graph.arguments[1].shape == (2, T, 3)
