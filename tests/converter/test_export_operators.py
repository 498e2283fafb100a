"""Arm's validator accepts each expansion, and Arm's reference model computes from it what our interpreter does."""

import numpy as np
import pytest

from midlevel_tosa import interpreter, regions
from midlevel_tosa.builder import Builder
from midlevel_tosa.errors import Location, Refusal
from midlevel_tosa.ir import BOOL, F32, I8, I16, I32, I64, U8, TensorType
from midlevel_tosa.ops.definition import DEFINITIONS
from midlevel_tosa.standard.export import export
from midlevel_tosa.standard.export.expander import EXPANSIONS
from midlevel_tosa.standard.flatbuffer_writer import to_flatbuffer
from midlevel_tosa.standard.mlir_writer import to_mlir
from midlevel_tosa.standard.operators import OPERATORS
from tests.converter.export_support import assert_same, random_array, reference, stored, tool, validate


class Case(Builder):
    """Remembers an array for each argument."""

    def __init__(self):
        super().__init__()
        self.arrays, self.rng = [], np.random.default_rng(0)

    def given(self, values, dtype):
        self.arrays.append(np.array(values, dtype))
        return self.argument(TensorType(dtype, self.arrays[-1].shape))

    def any(self, dtype, *shape):
        return self.given(random_array(self.rng, dtype, shape), dtype)

    def weights(self, dtype, *shape):
        return self.const(random_array(self.rng, dtype, shape))

    def rescale(self, x, shape, shift, bits=31, **attrs):
        multiplier = self.const(self.rng.integers(2 ** (bits - 1), 2**bits, shape), I32)
        return self.pointwise("rescale", x, multiplier, self.const(np.full(shape, shift), I8), **attrs)

    def exported(self, results):
        graph = self.finish(results)
        names = [f"x{i}" for i in range(len(self.arrays))], [f"y{i}" for i in range(len(results))]
        return graph, export(graph, *names), *names


def floats(b):
    x, y = b.given([-2.5, -1.5, -0.5, -0.49999997, 0, 0.5, 1.5, 2.7, 300], F32), b.any(F32, 9)
    yield from (b.op(name, x) for name in ("round", "trunc", "negate", "floor", "ceil"))
    yield from (b.op(name, y) for name in ("exp", "sin", "cos", "tanh", "sigmoid", "erf"))
    yield from (b.op("sqrt", b.op("abs", x)), b.op("div", x, y), b.op("clamp", x, min=0.25, max=np.inf))
    yield from (b.pointwise("pow", y, exponent) for exponent in (2, 3, -1, 0.5))
    yield b.op("pow", b.given([0, 0, 0, -2, -2, 2], F32), b.given([-1, 0, 2, 3, 4, 0.5], F32))
    yield from (b.op(name, b.any(F32, 3, 5, 2), axis=1) for name in ("softmax", "reduce_mean", "argmax"))
    yield b.op("fft", b.any(F32, 2, 3, 8), b.any(F32, 2, 3, 8))


def integers(b):
    for dtype in (I8, U8, I16, I32, I64):
        x, y = b.any(dtype, 3, 5), b.given([[0, 1, 3, 7, 100]], dtype)
        names = ["add", "sub", "mul", "intdiv", "rem", "maximum", "greater", "equal", "bitwise_xor"]
        names += ["arithmetic_right_shift", "logical_left_shift", "logical_right_shift"] * (dtype != I64)
        yield from (b.op(name, x, y) for name in names)
        yield from (b.op(name, x, axis=1) for name in ("reduce_sum", "reduce_max", "reduce_min", "argmax"))
        yield from (b.op("abs", x), b.op("negate", x), b.op("clamp", x, min=3, max=100))
        yield b.op("reduce_product", b.given([[2, 3, 7]], dtype), axis=1)
    yield from (b.op("table", b.any(I8, 7), table=random_array(b.rng, dtype, 256)) for dtype in (I8, U8, I32, F32))
    tables = random_array(b.rng, I16, 513), np.sort(random_array(b.rng, I16, 513))
    yield from (b.op("table", b.any(I16, 7), table=table) for table in tables)


def casts(b):
    types = (BOOL, I8, U8, I16, I32, I64, F32)
    for source in types:
        x = b.given([-300, -2.5, 0, 0.2, 1.5, 200, 300], F32) if source == F32 else b.any(source, 9)
        yield from (b.cast(x, target) for target in types)
    yield b.op("equal", b.any(BOOL, 9), b.any(BOOL, 9))


def movement(b):
    for dtype in (F32, U8, BOOL):
        x = b.any(dtype, 3, 7, 5)
        yield b.op("slice", x, start=(0, 1, 0), size=(2, 2, 3), stride=(2, 3, 2))
        yield b.op("pad", x, padding=((0, 0), (1, 2), (0, 1)), value=200 if dtype == U8 else 1)
        yield b.broadcast(b.any(dtype, 3, 1), (2, 3, 4))
        yield b.op("take", x, b.given([[6, -3], [2, 40]], I64), axis=1)
        indices = b.given([[1, 1, 9], [0, 2, 0], [6, 7, -1]], I32)
        yield from (b.op("gather", x, indices), b.op("scatter", x, indices, b.any(dtype, 3, 3, 5)))
        for start in (b.given(2, I32), b.given(6, I64)):
            yield from (b.op(name, x, start, axis=1, size=3) for name in ("dynamic_slice", "cyclic_slice"))
            yield b.op("dynamic_update", x, b.any(dtype, 3, 2, 5), start, axis=1)
    yield b.concat([b.any(F32, 1), b.any(F32, 2)] * 40, 0)


def layers(b):
    for source, weight, total in ((F32, F32, F32), (F32, I8, F32), (I8, I8, I32), (U8, U8, I32), (I16, I8, I64)):
        zeros = {} if source == I16 else {"input_zp": 3 * (source != F32), "weight_zp": 5 * (weight != F32)}
        x, bias = b.any(source, 2, 8, 7, 6), b.weights(total, 6)
        window = {"pad": (1, 0, 0, 2), "stride": (2, 3), "dilation": (1, 2)} | zeros
        sums = [b.op("conv2d", x, b.weights(weight, 6, 2, 3, 6 // n), bias, groups=n, **window) for n in (1, 2, 6)]
        sums.append(b.op("linear", x, b.weights(weight, 6, 6), bias, **zeros))
        sums.append(b.op("matmul", b.any(source, 2, 3, 5), b.weights(weight, 2, 5, 6), **zeros))
        for pad in ((1, -1, 0, 2), (-3, 0, 0, -4)):
            kernel = b.weights(weight, 6, 2, 3, 6)
            sums.append(b.op("transpose_conv2d", x, kernel, bias, out_pad=pad, stride=(2, 1), **zeros))
        yield from sums
        if source == I16:
            yield from (b.rescale(part, shape, 24, 15, dtype=I16) for part in sums for shape in ((), (6,)))
    yield b.op("linear", b.any(I32, 3, 5), b.weights(I8, 2, 5), b.weights(I32, 2))


def pools(b):
    for dtype in (F32, I8, U8, I16):
        x = b.any(dtype, 1, 8, 7, 3)
        for name in ("max_pool2d", "avg_pool2d"):
            yield b.op(name, x, kernel=(2, 3), stride=(2, 3), pad=(1, 0, 1, 2))
            yield b.op(name, x, kernel=(2, 2), dilation=(2, 1), pad=(1, 1, 0, 1))


def rescales(b):
    x = b.any(I32, 3, 5)
    for shape in ((), (5,), (3, 1)):
        yield from (b.rescale(x, shape, 38, dtype=to, output_zp=7, double_round=True) for to in (I8, U8, I16, I32))
    yield from (b.rescale(b.any(source, 9), (), 33, dtype=I8, input_zp=9) for source in (I8, U8, I16))
    yield b.rescale(x, (), 4, bits=2, dtype=I16)
    yield b.rescale(b.given([-(2**31), 2**31 - 1, 5], I32), (), 29, dtype=I16)
    scale = b.const([2**30, 2**30 + 5, 0], I32), b.const([31, 40, 31], I8)
    yield b.op("rescale", b.given([-(2**30) - 9, 2**30 + 9, 2**31 - 1], I32), *scale, dtype=I8, double_round=True)


def loops(b):
    x, gain = b.any(F32, 5, 3), b.any(F32, 3)

    def step(inner, values):
        state = inner.add(inner.mul(values[0], gain), values[1])
        return [state, inner.op("softmax", state, axis=0)]

    for reverse in (False, True):
        yield from regions.scan(b, [b.any(F32, 3)], [x], step, 5, reverse)
        flag = b.given(reverse, BOOL)
        yield from regions.cond_if(b, flag, lambda inner: [inner.op("round", x)], lambda inner: [x])
        ties = b.given([[1, np.inf, np.nan, 1, -np.inf, np.inf], [3, 2, 2, 5, 2, 0]], F32)
        yield from (b.op("top_k", values, k=5, largest=reverse) for values in (ties, b.any(U8, 9)))


@pytest.mark.parametrize("build", [floats, integers, casts, movement, layers, pools, rescales, loops])
def test_arms_tools_agree_with_the_interpreter(build, tmp_path):
    b = Case()
    graph, module, inputs, outputs = b.exported(list(build(b)))
    (tmp_path / "m.mlir").write_text(to_mlir(module))
    (tmp_path / "m.tosa").write_bytes(to_flatbuffer(module))
    validate(tmp_path / "m.mlir", "none")  # these have more ports than level 8K allows
    serialize = f"--tosa-serialize=retain-graph-input-output-names tosa-flatbuffer-filename={tmp_path / 'text.tosa'}"
    tool("tosa-opt", tmp_path / "m.mlir", serialize, "-o", tmp_path / "unused")
    feeds = {name: stored(array) for name, array in zip(inputs, b.arrays, strict=True)}
    for file in ("m.tosa", "text.tosa"):
        results = reference(tmp_path / file, feeds, outputs, "NONE")
        for value, got, expected in zip(graph.results, results, interpreter.run(graph, b.arrays), strict=True):
            if expected.dtype == I64:
                expected = expected.clip(-(2**31), 2**31 - 1)
            try:
                assert_same(got, expected)
            except AssertionError as error:
                raise AssertionError(f"{file}: {value.op}: {error}") from None


def test_every_operator_is_in_tosa_or_has_an_expansion():
    ours = {name for name in DEFINITIONS if "." not in name}
    expanded = {name for name in ours if EXPANSIONS.of(name) or DEFINITIONS[name].expansion}
    # The first becomes fft2d and the second a constant. Only Lustre has the third, which is refused by name.
    assert ours - set(OPERATORS) - expanded == {"fft", "iota", "fixed_rfft"}


def test_a_custom_operator_keeps_its_name_and_bytes(tmp_path):
    b = Case()
    attrs = {"function": "my_filter", "domain": "acme", "attributes": b'\0"a', "types": (TensorType(F32, (2,)),)}
    text = to_mlir(b.exported(b.build("custom", [b.any(F32, 3)], attrs))[1])
    assert 'domain_name = "acme", implementation_attrs = "\\00\\22a", operator_name = "my_filter"' in text
    (tmp_path / "m.mlir").write_text(text)
    validate(tmp_path / "m.mlir")


@pytest.mark.parametrize(
    ("build", "words"),
    [
        (lambda b: b.op("rem", b.any(F32, 3), b.any(F32, 3)), "remainder of floats"),
        (lambda b: b.add(b.any(I64, 3), 2**40), "does not fit in 32 bits"),
        (lambda b: b.op("logical_left_shift", b.any(I64, 3), b.any(I64, 3)), "logical_left_shift on int64"),
        (lambda b: b.op("abs", b.op("matmul", b.any(I16, 1, 2, 9), b.any(I16, 1, 9, 2))), "can pass 32 bits"),
        (lambda b: b.op("rescale", b.any(I32, 3), b.any(I32, 3), b.any(I8, 3), dtype=I8), "computed at run time"),
    ],
)
def test_what_tosa_cannot_say_is_refused_with_its_layer(build, words):
    b = Case()
    with b.at(Location("the_layer", "Kind")):
        result = build(b)
    with pytest.raises(Refusal, match=f"the_layer.*{words}"):
        b.exported([result])
