"""Types that the graph lacks: float64, 16-bit floats, packed and sparse constants."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator

import frontends
from frontends.options import ImportOptions
from midlevel_tosa.errors import Refusal
from tests.frontends.onnx_support import check, compiled, floats, ints, operations, parse

each = pytest.mark.parametrize
X = {"x": floats(7) + 3}
# Float32 holds these to within 0.06, so a sine shows any value that has passed through it.
PHASES = 1e6 + np.arange(7) * 1.2345678901
DOUBLES = {
    "p": PHASES,
    "m": np.linspace(0.3, 1.1, 49).reshape(7, 7),
    "k": np.float64(1.1780972450961724),
    "start": np.float64(1000000.1),
    "stop": np.float64(1000008),
    "big": np.float64(1e6),
    "one": np.float64(1),
    "large": ints(*range(2**40 + 1, 2**40 + 8)),
    "order": ints(3, 1, 4, 1, 5, 6, 2),
    "seven": ints(7),
    "first": ints(0),
    "zero": np.int64(0),
    "trips": np.int64(7),
    "yes": np.True_,
}


def sine_of(body, after=""):
    """x times the sine of the float64 `a`, which `body` computes."""
    text = f"g (float[7] x) => (float[7] y) {{ {body}\n s = Sin(a)\n c = Cast<to = 1>(s)\n y = Mul(x, c) }} {after}"
    return parse(text, **DOUBLES)


@each(
    "body",
    [
        "r = Range(start, stop, k)\n a = Mul(r, k)",
        "d = Cast<to = 11>(large)\n a = Mod<fmod = 1>(d, big)",
        "d = CastLike(order, k)\n a = Add(d, p)",
        "i = Cast<to = 7>(p)\n j = Mul(i, i)\n d = Cast<to = 11>(j)\n l = Cast<to = 7>(d)\n e = Sub(l, j)\n"
        "f = Cast<to = 11>(e)\n a = Add(f, k)",
        "a = Pow(p, k)",
        "d = Sqrt(p)\n e = Log(d)\n f = Exp(e)\n a = Div(f, k)",
        "a = MatMul(p, m)",
        "q = Unsqueeze(p, first)\n d = Gemm<alpha = 0.5, transB = 1>(q, m, p)\n a = Reshape(d, seven)",
        'a = Einsum<equation = "ij,j->i">(m, p)',
        "d = Mul(m, p)\n a = ReduceSum<keepdims = 0>(d, first)",
        "d = Mul(m, p)\n a = ReduceMean<keepdims = 0>(d, first)",
        "a = CumSum<reverse = 1>(p, zero)",
        "d = Softmax(m)\n a = MatMul(d, p)",
        "d = ConstantOfShape<value = double[1] {1000000.123}>(seven)\n a = Mul(d, k)",
        "d = Constant<value = double {1000000.123}>()\n a = Add(d, p)",
        "d = Gather(p, order)\n e = Greater(d, p)\n a = Where(e, d, start)",
        "a = Clip(p, start, stop)",
        "d = EyeLike<k = 1>(m)\n a = MatMul(d, p)",
        "w = HannWindow<output_datatype = 11>(trips)\n e = Sub(w, w)\n a = Add(e, p)",
        "q = SequenceConstruct(p, m)\n d = SequenceAt(q, zero)\n a = Mul(d, k)",
        "d = If(yes) <then_branch = t () => (double[7] u) { u = Mul(p, k) },"
        " else_branch = e () => (double[7] v) { v = Neg(p) }>\n a = Mul(d, k)",
        "a = Loop(trips, yes, p) <body = b (int64 i, bool go, double[7] u) => (bool on, double[7] v)"
        " { on = Identity(go)\n v = Add(u, k) }>",
        "a = Loop(trips, yes) <body = b (int64 i, bool go) => (bool on, double v)"
        " { on = Identity(go)\n d = Cast<to = 11>(i)\n v = Mul(d, start) }>",
        "l, a = Scan(k, p) <num_scan_inputs = 1, scan_input_directions = [1], body = b (double u, double e) =>"
        " (double v, double w) { v = Add(u, e)\n w = Mul(v, k) }>",
    ],
    ids=lambda body: body[:40],
)
def test_float64_constants_are_folded_in_float64(body):
    model = check(sine_of(body), X)
    assert not model.warnings and {op.name for op in model.graph.ops} <= {"const", "mul"}


def test_float64_passes_through_functions():
    function = '<domain: "local", opset_import: ["": 18]> Times (u, v) => (w) { w = Mul(u, v) }'
    check(sine_of("a = local.Times(p, k)", function), X)


def test_a_function_that_is_expanded_as_a_series_keeps_float64():
    source = sine_of("d = Atan(one)\n a = Mul(d, p)")
    check(source, X, [(X["x"] * np.sin(np.pi / 4 * PHASES)).astype(np.float32)])


def test_a_table_that_outgrows_its_operands_is_folded_and_a_repeated_one_is_not():
    text = """g (float[301, 33] x) => (float[301, 33] y) {
        whole = Mul(rows, columns)
        d = Cast<to = 11>(whole)
        a = Mul(d, k)
        s = Sin(a)
        e = Expand(k, shape)
        c = Cast<to = 1>(s)
        f = Cast<to = 1>(e)
        y = Sum(x, c, f) }"""
    source = parse(text, rows=np.arange(301)[:, None], columns=np.arange(33) * 7, k=DOUBLES["k"], shape=ints(301, 33))
    model = check(source, {"x": floats(301, 33)})
    assert sorted(op.result.type.size for op in operations(model, "const")) == [1, 301 * 33]


def test_float64_may_be_moved_at_run_time():
    text = """g (int64[3] i, float[3] x) => (float[6] y) {
        d = Gather(p, i)
        e = Cast<to = 11>(x)
        f = Concat<axis = 0>(d, e)
        y = Cast<to = 1>(f) }"""
    assert not check(parse(text, p=PHASES - 1e6), {"i": ints(6, 0, 2), "x": floats(3)}).warnings


@each(
    "body",
    [
        "d = CastLike(x, k)\n e = Add(d, k)\n y = Cast<to = 1>(e)",
        "d = CastLike(x, k)\n e = Greater(d, k)\n y = Cast<to = 1>(e)",
        "i = ArgMax(x)\n d = Gather(k, i)\n e = Cast<to = 7>(d)\n y = Cast<to = 1>(e)",
        "d = CastLike(x, k)\n e = Loop(n, yes, k) <body = b (int64 i, bool go, u) => (bool on, v)"
        " { on = Identity(go)\n v = Add(u, d) }>\n y = Cast<to = 1>(e)",
    ],
    ids=lambda body: body[20:50],
)
def test_float64_arithmetic_at_run_time_is_refused_and_works_in_float32(body):
    def source(k):
        return parse(f"g (float[7] x) => (float[?] y) {{ {body} }}", k=k, n=np.int64(3), yes=np.True_)

    with pytest.raises(Refusal, match=r"layer .*float64.*in float32"):
        frontends.load(source(PHASES))
    check(source(floats(7) * 5), X)


def test_float64_phases_along_a_stream_are_refused():
    text = """g (float[T] x) => (float[T] y) {
        shape = Shape(x)
        n = Squeeze(shape)
        d = Cast<to = 11>(n)
        r = Range(one, d, one)
        y = Cast<to = 1>(r) }"""
    with pytest.raises(Refusal, match="float64"):
        frontends.load(parse(text, **DOUBLES), ImportOptions(streaming=True, time_axes={None: 0}))


def awkward_for(dtype):
    """Every tie between two neighbours, the float32 numbers beside each, and the ends of the range."""
    with np.errstate(all="ignore"):
        exact = np.arange(0x7FFF, dtype=np.uint16).view(dtype).astype(np.float64)
    exact = exact[np.isfinite(exact) & ((exact > 1e-35) | (exact == 0))]  # below that, targets flush to zero
    ties = ((exact[1:] + exact[:-1]) / 2).astype(np.float32)[1:]
    ends = np.float32([0, 1e-30, 65519.99, 65520, 1e5, 3.39e38, 3.4e38, np.inf])
    values = np.concatenate([exact.astype(np.float32), ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf), ends])
    return np.concatenate([values, -values, np.float32([np.nan])])


@each(("code", "dtype"), [(TensorProto.FLOAT16, np.float16), (TensorProto.BFLOAT16, ml_dtypes.bfloat16)])
def test_a_cast_to_16_bits_and_back_rounds(code, dtype):
    x = awkward_for(dtype)
    with np.errstate(over="ignore"):
        expected = x.astype(dtype).astype(np.float32)
    body = f"(float[{x.size}] y) {{ h = Cast<to = {code}>(x)\n y = Cast<to = 1>(h) }}"
    source = parse(f"g (float[{x.size}] x) => {body}")
    assert not frontends.load(source).warnings
    np.testing.assert_array_equal(compiled(source, {"x": x})[0], expected)
    np.testing.assert_array_equal(frontends.load(parse(f"g () => {body}", x=x)).graph.results[0].constant, expected)


@each("constant", [False, True])
def test_dequantizing_rounds_to_the_type_of_the_scale(constant):
    q = np.arange(-100, 101, dtype=np.int8)
    text = "(float[201] y) { d = DequantizeLinear(q, s, z)\n y = Cast<to = 1>(d) }"
    weights = {"s": np.float16(0.0123), "z": np.int8(-3)} | ({"q": q} if constant else {})
    source = parse(f"g ({'' if constant else 'int8[201] q'}) => {text}", 21, **weights)
    assert not check(source, {} if constant else {"q": q}, jit=not constant).warnings


@each(
    "body",
    [
        "m = Mul(h, k)\n r = Sin(m)",
        "r = If(c) <then_branch = t () => (float16[7] u) { u = Mul(h, k) },"
        " else_branch = e () => (float16[7] v) { v = Neg(h) }>",
        "m = Loop(n, c, h) <body = b (int64 i, bool go, float16[7] u) => (bool on, float16[7] v)"
        " { on = Identity(go)\n v = Mul(u, k) }>\n r = Add(m, k)",
    ],
    ids=["layers", "branch", "loop"],
)
@each("fixed", [False, True])
def test_float16_arithmetic_rounds_each_result_and_says_so(body, fixed):
    """onnxruntime skips these roundings, so ONNX's evaluator is the reference."""
    text = f"g (float[7] x, bool c) => (float[7] y) {{ h = Cast<to = 10>(x)\n {body}\n y = Cast<to = 1>(r) }}"
    source, feeds = parse(text, k=floats(7, seed=1).astype(np.float16), n=np.int64(3)), X | {"c": np.array(True)}
    model = check(source, feeds, ReferenceEvaluator(source).run(None, feeds), fixed=feeds if fixed else {})
    assert "float16" in "".join(model.notes + model.warnings)
    assert model.warnings or fixed


@each("kind", ["double", "float16"])
def test_other_floats_are_no_outputs(kind):
    body = f"y = Cast<to = {getattr(TensorProto, kind.upper())}>(x)"
    with pytest.raises(Refusal, match=f"{kind}.*Cast the output to float32"):
        frontends.load(parse(f"g (float[7] x) => ({kind}[7] y) {{ {body} }}"))
    check(parse(f"g (float[7] x) => (float[7] z) {{ {body}\n z = Cast<to = 1>(y) }}"), X)


@each(
    "body",
    [
        "a = Add(l, s)",
        "a = Div(l, s)",
        "a = Mod(l, s)",
        "a = Max(l, s)",
        "a = Clip(l, zero, top)",
        "a = MatMul(l, s)",
        "a = CumSum(l, zero)",
        "a = Pow(s, s)",
        "a = Range(low, top, step)",
        "a = Pad(s, pads, top)",
        "a = ConstantOfShape<value = int64[1] {9007199254740993}>(three)",
    ],
)
def test_large_integers_stay_exact(body):
    numbers = {"l": ints(2**55 + 1, -(2**41) - 3, 2**33 + 7), "s": ints(3, 11, 7), "top": np.int64(2**40 + 5)}
    numbers |= {"zero": np.int64(0), "low": np.int64(2**40), "step": np.int64(2), "pads": ints(1, 1), "three": ints(3)}
    check(parse(f"g (int64[1] x) => (int64[?] y) {{ {body}\n y = Add(a, x) }}", **numbers), {"x": ints(1)}, jit=True)


def with_constants(text, opset=21, **tensors):
    source = parse(text, opset)
    for name, tensor in tensors.items():
        key = "sparse_value" if isinstance(tensor, onnx.SparseTensorProto) else "value"
        source.graph.node.insert(0, helper.make_node("Constant", [], [name], **{key: tensor}))
    return source


@each(
    ("code", "values", "zero", "opset"),
    [
        (TensorProto.INT4, range(-8, 7), -3, 21),
        (TensorProto.UINT4, range(1, 16), 5, 21),
        (TensorProto.FLOAT8E4M3FN, np.arange(-7, 8) * 0.75, 0, 21),
        (TensorProto.FLOAT8E5M2, np.arange(-7, 8) * 0.5, 0, 21),
        (getattr(TensorProto, "INT2", None), [-2, -1, 0, 1, 1] * 3, -1, 25),
    ],
)
def test_packed_constant_nodes(code, values, zero, opset):
    text = """g (float[2, 5] x) => (float[2, 3] y) {
        s = Constant<value = float {0.37}>()
        t = Identity(q)
        w = DequantizeLinear(t, s, z)
        y = MatMul(x, w) }"""
    q, z = helper.make_tensor("q", code, [5, 3], list(values)), helper.make_tensor("z", code, [], [zero])
    source, feeds = with_constants(text, opset, q=q, z=z), {"x": floats(2, 5)}
    check(source, feeds, ReferenceEvaluator(source).run(None, feeds))
    source.graph.node.pop(3).Clear()
    source.graph.node[3].input[0] = "q"  # onnxruntime has no Identity for these types
    check(source, feeds)


def test_a_packed_zero_point_does_not_quantize_to_8_bits():
    text = "g (float[7] x) => (float[7] y) { q = QuantizeLinear(x, s, z)\n y = DequantizeLinear(q, s, z) }"
    scale, zero = numpy_helper.from_array(np.float32(0.1)), helper.make_tensor("z", TensorProto.INT4, [], [1])
    with pytest.raises(Refusal, match="int4"):
        frontends.load(with_constants(text, s=scale, z=zero))


def sparse(indices):
    values = numpy_helper.from_array(np.float32([1.5, -2, 0.25]), "w")
    return helper.make_sparse_tensor(values, numpy_helper.from_array(np.array(indices, np.int64)), [5, 3])


@each("indices", [[1, 5, 14], [[0, 1], [1, 2], [4, 2]]])
@each("as_node", [False, True])
def test_sparse_constants(indices, as_node):
    text = "g (float[2, 5] x) => (float[2, 3] y) { y = MatMul(x, w) }"
    source = with_constants(text, **({"w": sparse(indices)} if as_node else {}))
    source.graph.sparse_initializer.extend([] if as_node else [sparse(indices)])
    check(source, {"x": floats(2, 5)})


@each("indices", [[1, 5, 15], [-1, 5, 14], [1, 5], [[0, 1], [1, 3], [4, 2]]])
def test_sparse_indices_must_fit(indices):
    with pytest.raises(Refusal, match="do not fit"):
        frontends.load(with_constants("g (float[5, 3] x) => (float[5, 3] y) { y = Add(x, w) }", w=sparse(indices)))
