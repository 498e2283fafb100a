"""What ONNX's own node tests leave out: other sizes, extreme values, repeated indices and streams."""

import itertools

import numpy as np
import pytest
from onnx import TensorProto
from onnx.reference import ReferenceEvaluator

import converter
from tests.frontends.onnx_support import Input, check, check_operator, data, floats, ints, reference, single

CENTRED = ["half_pixel", "pytorch_half_pixel", "half_pixel_symmetric"]
MAPPINGS = [*CENTRED, "asymmetric", "align_corners"]
METHODS = [
    *({"nearest_mode": mode} for mode in ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")),
    {"mode": "linear"},
    {"mode": "cubic"},
    {"mode": "cubic", "cubic_coeff_a": -0.5, "exclude_outside": 1},
]


def scales(*values):
    return np.array(values, np.float32)


@pytest.mark.parametrize("mapping", MAPPINGS)
@pytest.mark.parametrize("method", METHODS, ids=str)
def test_resize(mapping, method):
    x, options = data(2, 3, 5, 7), {"coordinate_transformation_mode": mapping, **method}
    check_operator("Resize", x, None, scales(1, 1, 2, 3), **options)
    check_operator("Resize", x, None, scales(1, 1, 1.7, 0.45), **options)
    check_operator("Resize", x, None, None, ints(2, 3, 1, 10), **options)


@pytest.mark.parametrize("mapping", MAPPINGS)
@pytest.mark.parametrize("method", METHODS[:4], ids=str)
def test_nearest_resizing_breaks_ties_as_onnxruntime_does(mapping, method):
    for old, new in [(20, 26), (20, 6), (11, 26), (20, 24), (14, 3)]:
        check(*single("Resize", [data(old), None, None, ints(new)], coordinate_transformation_mode=mapping, **method))


@pytest.mark.parametrize("mode", ["linear", "cubic"])
def test_resize_with_antialiasing(mode):
    options = {"mode": mode, "antialias": 1, "exclude_outside": 1}
    check_operator("Resize", data(1, 2, 23, 7), None, None, ints(1, 2, 5, 9), **options)


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_resize_in_old_opsets(mode):
    check_operator("Resize", data(1, 2, 5, 7), scales(1, 1, 0.6, 1.5), opset=10, mode=mode)
    check_operator("Upsample", data(1, 2, 5, 7), scales(1, 1, 2, 1.5), opset=9, mode=mode)
    check_operator("Upsample", data(1, 2, 5, 7), opset=7, scales=[1.0, 1.0, 3.0, 2.0], mode=mode)


@pytest.mark.parametrize("mapping", ["half_pixel", "asymmetric"])
@pytest.mark.parametrize("time", [2, None])
def test_linear_upsampling_streams(mapping, time):
    operands = [data(1, 3, 7, time=time), None, scales(1, 1, 3)]
    source, feeds = single("Resize", operands, mode="linear", coordinate_transformation_mode=mapping)
    loaded = converter.convert(source, streaming=True, time_axis=2).load()
    ticks = [loaded.step(feeds["in0"][:, :, t]) for t in range(7)]
    assert ticks[1][0] is not None
    streamed = np.concatenate([y for (y,) in ticks + loaded.flush() if y is not None], 2)
    np.testing.assert_allclose(streamed, reference(source, feeds)[0], atol=1e-5)


def test_resizing_a_stream_by_a_fraction_is_refused():
    source, _ = single("Resize", [data(1, 3, 8, time=2), None, scales(1, 1, 1.5)], mode="linear")
    with pytest.raises(converter.Refusal, match=r"the_layer.*--input-shape"):
        converter.convert(source, streaming=True)


@pytest.mark.parametrize("mode", ["linear", "nearest", "cubic"])
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("corners", [0, 1])
def test_grid_sample_far_outside_the_image(mode, padding, corners):
    grid = Input(floats(2, 4, 9, 2, scale=2))
    check_operator("GridSample", data(2, 3, 5, 7), grid, mode=mode, padding_mode=padding, align_corners=corners)


def test_deformable_convolution():
    operands = [data(2, 4, 7, 6), floats(6, 2, 3, 2), data(2, 24, 4, 5), floats(6), data(2, 12, 4, 5)]
    check_operator(
        "DeformConv", *operands, group=2, offset_group=2, strides=[2, 1], dilations=[1, 2], pads=[1, 0, 1, 1]
    )


@pytest.mark.parametrize("reduction", ["add", "mul", "max", "min"])
@pytest.mark.parametrize("given", [Input, np.asarray])
@pytest.mark.parametrize("rows", [[1, -1, 1, 4, 1], [3, 0, 2, 1, -1]])
def test_scatter_combines_repeated_indices(reduction, given, rows):
    indices = ints(*rows)[:, None]
    check(*single("ScatterND", [data(5, 3), given(indices), data(5, 3, seed=1)], reduction=reduction), jit=True)
    operands = [data(3, 5), given(np.tile(indices.T, (2, 1))), data(2, 5)]
    check_operator("ScatterElements", *operands, axis=1, reduction=reduction)


@pytest.mark.parametrize("order", [0, 1])
def test_max_pool_indices(order):
    options = {"kernel_shape": [3, 2], "strides": [2, 2], "pads": [1, 0, 1, 1], "ceil_mode": 1}
    check_operator("MaxPool", data(2, 3, 6, 7), outputs=2, storage_order=order, **options)


@pytest.mark.parametrize("p", [1, 2, 3])
def test_norm_pooling(p):
    options = {"kernel_shape": [3, 2], "strides": [2, 3], "pads": [1, 0, 0, 1], "ceil_mode": 1}
    check_operator("LpPool", data(2, 3, 7, 9), p=p, **options)
    check_operator("GlobalLpPool", data(2, 3, 7, 9), p=p)


def test_columns_to_image():
    operands = [data(2, 18, 15), ints(6, 7), ints(3, 2)]
    check_operator("Col2Im", *operands, strides=[2, 1], dilations=[1, 3], pads=[1, 0, 1, 1])


@pytest.mark.parametrize("size", [1, 2, 5])
def test_determinant(size):
    matrices = floats(4, size, size)
    matrices[0, 0, 0] = matrices[1, :, 0] = 0
    check(*single("Det", [Input(matrices)]), jit=True)


@pytest.mark.parametrize("kind", ["Sinh", "Cosh", "Asin", "Acos", "Atan", "Asinh", "Acosh", "Atanh", "Expm1", "Log1p"])
def test_relative_accuracy_over_the_whole_range(kind):
    near_one = 1 + np.outer([-1, 1], np.logspace(-7, 0, 50)).ravel()
    sizes = np.concatenate([np.logspace(-20, 38, 500), np.linspace(0, 3, 301), near_one, [89, np.inf, np.nan]])
    x = np.concatenate([sizes, -sizes]).astype(np.float32)
    (result,) = converter.convert(single(kind, [Input(x)], opset=29)[0]).load().step(x)
    with np.errstate(all="ignore"):
        expected = getattr(np, kind.lower().replace("a", "arc", kind[0] == "A"))(x.astype(float)).astype(np.float32)
    np.testing.assert_allclose(result, expected, rtol=3e-6)


@pytest.mark.parametrize("exponent_type", [np.int32, np.float32])
def test_integer_powers_are_exact(exponent_type):
    pairs = [(3, 19), (-2, 31), (7, 0), (0, 0), (0, 70), (-1, 101), (-1, 64), (-1, -3), (1, -2), (5, -1)]
    x, exponent = np.array(pairs, np.int32).T
    source, feeds = single("Pow", [Input(x), Input(exponent.astype(exponent_type))])
    check(source, feeds, [np.array([int(a**n) for a, n in pairs], np.int32)], jit=True)


def test_reducing_nothing_gives_the_neutral_element():
    for kind in ("Sum", "Prod", "Max", "Min"):
        check_operator(f"Reduce{kind}", floats(2, 0, 3), ints(1))


@pytest.mark.parametrize(
    ("kind", "operands", "attributes"),
    [
        ("Gemm", [data(2, 5, 3), floats(7, 5), floats(7)], {"transA": 1, "transB": 1, "alpha": 0.5}),
        ("Gemm", [data(5), floats(5, 7), data(7)], {"beta": 2.0}),
        ("HammingWindow", [np.int32(11)], {}),
        ("HammingWindow", [np.int32(11)], {"alpha": 0.7, "beta": 0.2}),
        ("GeGLU", [data(3, 5), data(3, 5, seed=1)], {"approximate": "tanh"}),
        ("SwiGLU", [data(3, 5), data(3, 5, seed=1)], {"alpha": 0.5}),
        ("LogCumSumExp", [data(3, 5)], {"axis": 1}),
        ("GroupedMatMul", [data(3, 5), floats(4, 5, 7), Input(ints(0, 3, 2, 1, 3, 3).reshape(3, 2))], {}),
    ],
)
def test_an_opset_that_is_too_new_for_onnxruntime(kind, operands, attributes):
    source, feeds = single(kind, operands, opset=29, **attributes)
    check(source, feeds, ReferenceEvaluator(source).run(None, feeds), jit=True)


def test_a_refusal_inside_a_function_names_the_call():
    source, _ = single("CenterCropPad", [data(5, 7), Input(ints(3, 9))])
    with pytest.raises(converter.Refusal, match=r"the_layer.*must be known"):
        converter.convert(source)


def edges(dtype):
    top = int(np.iinfo(dtype).max)
    return np.array([0, 1, 2, 7, 31, top // 3, top // 2, top // 2 + 1, top // 2 + 2, top - 1, top], dtype)


UNSIGNED = [np.uint16, np.uint32, np.uint64]


def unsigned_cases(dtype):
    x, y = (np.array(side, dtype) for side in zip(*itertools.product(edges(dtype), edges(dtype)[1:]), strict=True))
    square, large = Input(np.random.default_rng(0).permutation(x).reshape(10, 11)), edges(dtype)[-3]
    for kind in ("Add", "Sub", "Mul", "Div", "Mod", "Max", "Min", "Greater", "LessOrEqual", "Equal", "BitwiseXor"):
        yield single(kind, [Input(x), Input(y)])
    for kind in ("Add", "Div", "Less"):
        yield single(kind, [Input(x), large])
    yield single("Clip", [Input(x), dtype(7), large])
    yield single("Pad", [Input(x), ints(2, 1), large])
    for kind in ("Abs", "Sign", "BitwiseNot", "Transpose", "ArgMax", "ArgMin"):
        yield single(kind, [square])
    for kind in ("ReduceMax", "ReduceMin"):
        yield single(kind, [square, ints(1)])
    for to in (TensorProto.FLOAT, TensorProto.INT64, TensorProto.UINT64, TensorProto.INT8, TensorProto.BOOL):
        yield single("Cast", [Input(x)], to=to)
    yield single("CastLike", [Input(x.astype(np.float32) * np.float32(0.9)), large])


@pytest.mark.parametrize("dtype", UNSIGNED)
def test_unsigned_numbers_with_the_top_bit_set(dtype):
    for source, feeds in unsigned_cases(dtype):
        # onnxruntime has no kernel for many of these.
        check(source, feeds, ReferenceEvaluator(source).run(None, feeds), jit=True)


def test_wide_unsigned_numbers_are_not_exported_to_tosa(tmp_path):
    source, _ = single("BitwiseNot", [Input(edges(np.uint32))])
    with pytest.raises(converter.Refusal, match="no uint32"):
        converter.convert(source, emit=["mlir"]).save(tmp_path)
