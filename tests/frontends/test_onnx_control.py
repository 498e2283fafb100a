"""Loops, scans, branches and functions."""

import numpy as np
import pytest

import frontends
from frontends import loops
from midlevel_tosa import interpreter
from midlevel_tosa.builder import Builder
from midlevel_tosa.dims import T
from midlevel_tosa.errors import Refusal
from midlevel_tosa.ir import F32, I32, TensorType
from tests.frontends.onnx_support import check, floats, ints, operations, parse, reference

each = pytest.mark.parametrize
X = {"x": floats(7, 3)}
NUMBERS = {"zero": np.int64(0), "one": np.int64(1), "four": np.int64(4), "yes": np.True_, "limit": np.float32(1.5)}


def recurrence(condition="going = Identity(go)", trips="n", index="Identity(i)", length="T", stacked=True):
    """A cell that carries its weights and a shape, and counts in `j` as well as in the loop's own `i`."""
    return parse(
        f"""g (float[{length}, 3] x) => (float[3] last, int64 count {", float[?, 3] ys" * stacked}) {{
            shape = Shape(x)
            n = Gather(shape, zero)
            count, last, w_out, s_out, ys = Loop({trips}, yes, zero, h0, w0, s0) <
                body = b (int64 i, bool go, int64 j, float[3] h, float[3, 3] w, int64[1] s)
                    => (bool going, int64 j2, float[3] h2, float[3, 3] w2, int64[1] s2, float[3] y) {{
                    j2 = Add(j, one)
                    k = {index}
                    frame = Gather(x, k)
                    product = MatMul(h, w)
                    total = Add(product, frame)
                    shaped = Reshape(total, s)
                    h2 = Tanh(shaped)
                    y = Neg(h2)
                    w2 = Identity(w)
                    s2 = Identity(s)
                    {condition}
                }}>
        }}""",
        h0=floats(3),
        w0=floats(3, 3),
        s0=ints(-1),
        **NUMBERS,
    )


AS_FLOATS = "a = Cast<to = 1>(j2)\n c = Cast<to = 1>(n)\n going = Less(a, c)"
ON_DATA = "sum = ReduceSum<keepdims = 0>(h2)\n size = Abs(sum)\n going = Less(size, limit)"


@each("length", ["T", 7])
@each(
    "spelling",
    [
        {},
        {"condition": AS_FLOATS},
        {"condition": AS_FLOATS, "trips": '""', "index": "Identity(j)"},
        {"condition": "same = Equal(j2, n)\n going = Not(same)", "trips": '""'},
        {"condition": "over = GreaterOrEqual(j2, n)\n on = Not(over)\n going = And(go, on)", "trips": '""'},
        {"index": "Sub(n, j2)"},
    ],
)
def test_a_counted_loop_becomes_a_scan_that_carries_only_its_state(spelling, length):
    model = check(recurrence(length=length, **spelling), X)
    (scan,) = operations(model, "scan")
    assert (scan.attrs["carries"], scan.attrs["sequences"]) == (1, 1)
    assert scan.attrs["length"] == (T if length == "T" else 7)
    assert operations(model, "linear") and not operations(model, "take")


@each(
    "spelling",
    [
        {"trips": "four"},
        {"trips": "one"},
        {"condition": "going = LessOrEqual(j2, four)"},
        {"index": "Neg(j2)"},
        {"index": "Sub(j, four)"},
        {"index": "Mod(j, four)"},
    ],
)
def test_other_counts_and_indices(spelling):
    check(recurrence(length=7, **spelling), X)


def test_a_loop_that_never_runs():
    check(recurrence(length=7, trips="zero", stacked=False), X)


@each(("trips", "length"), [("n", "T"), ("n", 7), ('""', 7)])
@each("seed", range(3))
def test_a_loop_that_the_data_stops(trips, length, seed):
    x = floats(7, 3, seed=seed, scale=0.3)
    x[2 + seed] = 9
    check(recurrence(ON_DATA, trips, length=length, stacked=False), {"x": x})


def test_an_output_whose_length_depends_on_the_data_is_refused():
    with pytest.raises(Refusal, match=r"Loop.*depends on the data"):
        frontends.load(recurrence(ON_DATA, length=7))


def test_a_value_that_grows_without_a_known_limit_is_refused():
    source = parse(
        """g (float[3] x, int64 count) => (float[?] y) {
            y = Loop(count, yes, x) <body = b (int64 i, bool go, float[?] a) => (bool going, float[?] c) {
                going = Identity(go)
                c = Concat<axis = 0>(a, a)
            }>
        }""",
        **NUMBERS,
    )
    with pytest.raises(Refusal, match="changes from"):
        frontends.load(source)


def test_nested_loops_use_outer_values():
    source = parse(
        """g (float[7, 3] x) => (float[?] ys) {
            ys = Loop(four, yes) <body = b (int64 i, bool go) => (bool going, float y) {
                going = Identity(go)
                row = Gather(x, i)
                y = Loop(three, yes, limit) <body = c (int64 j, bool on, float a) => (bool on2, float a2) {
                    on2 = Identity(on)
                    item = Gather(row, j)
                    a2 = Sub(item, a)
                }>
            }>
        }""",
        three=np.int64(3),
        **NUMBERS,
    )
    check(source, X)


def test_a_tensor_filled_element_by_element_becomes_an_output_of_the_scan():
    b = Builder()
    x = b.argument(TensorType(F32, (7, 3)))

    def body(inner, carried):
        i, total, out = carried
        total = inner.add(total, inner.op("dynamic_slice", x, i, axis=0, size=1))
        return [inner.add(i, 1), total, inner.op("dynamic_update", out, total, i, axis=0)]

    initial = [b.const(0, I32), b.zeros(TensorType(F32, (1, 3))), b.zeros(x.type)]
    results = loops.loop(b, initial, lambda inner, carried: inner.pointwise("greater", 7, carried[0]), body)
    graph = b.finish([results[2]])
    np.testing.assert_allclose(interpreter.run(graph, [X["x"]])[0], X["x"].cumsum(0), atol=1e-6)
    assert not {"dynamic_slice", "dynamic_update"} & {op.name for op in graph.walk()}


@each("inputs", ["0, 0", "1, 1", "0, 1"])
@each("output", [0, 1])
def test_scan(inputs, output):
    source = parse(
        f"""g (float[7, 3] x, float[3, 7] z) => (float[3] last, float[3, 7] ys) {{
            last, ys = Scan(h0, x, z) <num_scan_inputs = 2, scan_input_axes = [0, -1], scan_output_axes = [1],
                scan_input_directions = [{inputs}], scan_output_directions = [{output}],
                body = b (float[3] h, float[3] p, float[3] q) => (float[3] h2, float[3] y) {{
                    m = Mul(h, p)
                    h2 = Add(m, q)
                    y = Mul(h2, h0)
                }}>
        }}""",
        h0=floats(3),
    )
    check(source, X | {"z": floats(3, 7)})


BRANCHES = """g (float[7, 3] x, bool c) => (float[7, 3] y) {
    y = If(c) <then_branch = t () => (float[7, 3] a) { a = Tanh(x) },
        else_branch = e () => (float[7, 3] d) { d = Neg(x) }>
}"""


@each("condition", [False, True])
def test_if(condition):
    feeds = X | {"c": np.array(condition)}
    assert operations(check(parse(BRANCHES), feeds), "cond_if")
    assert not operations(check(parse(BRANCHES), feeds, fixed={"c": int(condition)}), "cond_if")


def test_local_functions():
    source = parse(
        """g (float[7, 3] x) => (float[7, 3] y) {
            a = local.Leaky<slope = 0.3>(x)
            y = local.Leaky(a)
        }
        <domain: "local", opset_import: ["": 18]>
        Leaky <slope: float = 0.6> (p) => (q) { q = LeakyRelu<alpha: float = @slope>(p) }"""
    )
    check(source, X)


def test_each_function_is_read_at_its_own_opset():
    """Before opset 13, Softmax spans all the axes from `axis` on, and Unsqueeze's axes are an attribute."""
    old = "s = Softmax<axis = 1>(p)\n q = Unsqueeze<axes = [0]>(s)"
    source = parse(
        f"""g (float[2, 3, 5] x) => (y) {{ a = local.Outer(x)\n y = Softmax<axis = 2>(a) }}
        <domain: "local", opset_import: ["": 13, "local": 1]>
        Outer (p) => (q) {{ s = Softmax<axis = 1>(p)\n q = local.Inner(s) }}
        <domain: "local", opset_import: ["": 11]>
        Inner (p) => (q) {{ {old} }}"""
    )
    steps = [("q = Softmax<axis = 1>(p)", 13), (old, 11), ("q = Softmax<axis = 2>(p)", 18)]
    x = expected = floats(2, 3, 5, scale=3)
    for body, opset in steps:
        (expected,) = reference(parse(f"g (float{list(expected.shape)} p) => (q) {{ {body} }}", opset), {"p": expected})
    check(source, {"x": x}, [expected])


def test_shape_arithmetic_on_the_unbounded_length():
    source = parse(
        """g (float[T, 3] x) => (float[?] y, int64[?] steps) {
            shape = Shape(x)
            size = ReduceProd(shape)
            y = Reshape(x, size)
            n = Gather(shape, zero)
            steps = Range(one, n, four)
        }""",
        **NUMBERS,
    )
    check(source, X, time_axes={None: 0})
