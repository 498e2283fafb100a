"""ONNX's sequences and optionals, against onnxruntime."""

import numpy as np
import pytest

import frontends
from midlevel_tosa.errors import Refusal
from tests.frontends.onnx_support import check, floats, ints, parse

NUMBERS = {"one": np.int64(1), "three": np.int64(3), "back": np.int64(-2), "sizes": ints(2, 1, 4), "yes": np.True_}
PARTS = "s = SplitToSequence<axis = 1>(x, sizes)"
APPENDING = """empty = SequenceEmpty()
    last, s = Loop(%s, yes, x, empty) <body = step (int64 i, bool go, float[2, 7] h, seq(float) list)
        => (bool on, float[2, 7] next, seq(float) longer) {
            on = Identity(go)  next = Tanh(h)  longer = SequenceInsert(list, next) }>
    y = ConcatFromSequence<axis = 1, new_axis = 1>(s)"""
BRANCHING = """total = ReduceSum<keepdims = 0>(x)  zero = Constant<value_float = 0.0>()  c = Greater(total, zero)
    s = If(c) <then_branch = a () => (seq(float) p) { n = Neg(x)  p = SequenceConstruct(x, n) },
               else_branch = b () => (seq(float) q) { e = Exp(x)  q = SequenceConstruct(%s) }>
    y = ConcatFromSequence<axis = 0>(s)"""


def graph(body):
    return parse(f"test (float[2, 7] x) => (y) {{ {body} }}", **NUMBERS)


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize(
    "body",
    [
        "s = SplitToSequence<axis = -1, keepdims = 0>(x)  y = SequenceAt(s, back)",
        "s = SplitToSequence<axis = 1>(x, three)  t = SequenceErase(s, back)  y = ConcatFromSequence<axis = 1>(t)",
        f"{PARTS}  t = SequenceErase(s)  u = SequenceInsert(t, x, back)  y = ConcatFromSequence<axis = -1>(u)",
        f"{PARTS}  t = Identity(s)  n = SequenceLength(t)  f = Cast<to = 1>(n)  y = Mul(x, f)",
        f"""{PARTS}  m = ReduceMax(x)
            t = SequenceMap(s, m) <body = f (float[2, ?] a, float[1, 1] b) => (float[2, ?] c) {{ c = Sub(a, b) }}>
            y = ConcatFromSequence<axis = 1>(t)""",
        "o = Optional(x)  has = OptionalHasElement(o)  e = OptionalGetElement(o)  n = Neg(x)  y = Where(has, e, n)",
        "o = Optional<type = float[2]>()  has = OptionalHasElement(o)  n = Neg(x)  y = Where(has, x, n)",
        APPENDING % "three",
        BRANCHING % "e, x",
        """y = Loop(three, yes, x) <body = step (int64 i, bool go, float[?, 7] h) => (bool on, float[?, 7] more) {
            on = Identity(go)  t = Tanh(h)  more = Concat<axis = 0>(t, x) }>""",
    ],
)
def test_sequences(body, sign):
    check(graph(body), {"x": sign * floats(2, 7)}, jit=sign > 0 and "body" in body)


def test_the_batched_scan_of_opset_8():
    source = parse(
        """test (float[2, 3] h, float[2, 5, 3] x) => (float[2, 3] last, float[2, 5, 3] y) {
            last, y = Scan("", h, x) <num_scan_inputs = 1, directions = [1], body = f (float[3] a, float[3] b)
                => (float[3] c, float[3] d) { sum = Add(a, b)  c = Tanh(sum)  d = Neg(c) }>
        }""",
        opset=8,
    )
    check(source, {"h": floats(2, 3), "x": floats(2, 5, 3)}, jit=True, streaming=False)


@pytest.mark.parametrize(
    ("body", "problem"),
    [
        ("y = SequenceConstruct(x, x)", "the output 'y' is a sequence"),
        (f"{PARTS}  y = Relu(s)", "input 0 is a sequence"),
        (f"{PARTS}  y = SequenceAt(s, three)", "no position 3"),
        (f"{PARTS}  i = ArgMax(x)  y = SequenceAt(s, i)", "depends on the data"),
        ("m = ReduceMax(x)  n = Cast<to = 7>(m)" + APPENDING % "n", "depends on the data"),
        ("n = Constant<value_int = 1000000000>()" + APPENDING % "n", "unrolling"),
        (BRANCHING % "e", "different numbers of tensors"),
    ],
)
def test_refusals(body, problem):
    with pytest.raises(Refusal, match=problem):
        frontends.load(graph(body))
