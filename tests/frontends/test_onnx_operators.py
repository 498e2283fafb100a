"""Element-wise, shape, indexing and reducing operators against onnxruntime."""

import numpy as np
import pytest
from onnx import TensorProto, numpy_helper

from tests.frontends.onnx_support import Input, check, check_operator, data, floats, ints, parse

each = pytest.mark.parametrize
X, STREAM = data(2, 3, 5), data(1, 11, 3, time=1)
WIDE = Input(np.float32([-90, -12, -2.5, -1.5, -0.5, 0, 0.5, 1.5, 2.5, 12, 90]))
WHOLE = Input(np.int32([[-7, -6, -1, 0, 1, 6, 7]]))
FLAGS, POSITIVE = Input(floats(3, 5) > 0), Input(abs(floats(2, 3, 5)) + 0.1)
BIG = np.iinfo(np.int64).max
UNARY = "Abs Ceil Cos Elu Erf Exp Floor Gelu HardSigmoid HardSwish Identity LeakyRelu Mish Neg Relu Round Selu Shrink"
UNARY += " Sigmoid Sign Sin Softplus Softsign Tan Tanh ThresholdedRelu Celu Dropout"


@each("kind", UNARY.split())
@each("x", [X, WIDE])
def test_unary(kind, x):
    check_operator(kind, x)


@each(
    "kind",
    [
        "Add",
        "Sub",
        "Mul",
        "Div",
        "Min",
        "Max",
        "Sum",
        "Mean",
        "Equal",
        "Less",
        "LessOrEqual",
        "Greater",
        "GreaterOrEqual",
        "PRelu",
    ],
)
def test_binary_operators_broadcast(kind):
    check_operator(kind, X, data(3, 1))
    check_operator(kind, X, X.array[0])


@each(
    "kind", ["Add", "Sub", "Mul", "Div", "Mod", "Min", "Max", "Equal", "Less", "BitwiseAnd", "BitwiseOr", "BitwiseXor"]
)
def test_integers(kind):
    check_operator(kind, WHOLE, Input(np.int32([[3], [-3]])))


CASES = [
    *((kind, [POSITIVE], {}) for kind in ("Log", "Sqrt", "Reciprocal")),
    *((kind, [FLAGS, Input(floats(5) > 0)], {}) for kind in ("And", "Or", "Xor")),
    *((kind, [X], {"alpha": 0.3}) for kind in ("Elu", "Celu", "LeakyRelu", "ThresholdedRelu")),
    *(("Pow", [POSITIVE, np.float32(power)], {}) for power in (2, 3, 0.5, -0.5, -1, 1.7, 0)),
    *(("Cast", [WIDE], {"to": to}) for to in (TensorProto.INT32, TensorProto.INT64, TensorProto.BOOL)),
    ("Pow", [X, ints(5)], {}),
    ("Pow", [WHOLE, ints(3)], {}),
    ("Not", [FLAGS], {}),
    ("BitwiseNot", [WHOLE], {}),
    ("Selu", [X], {"alpha": 1.2, "gamma": 0.7}),
    ("Swish", [X], {"alpha": 1.2, "opset": 24}),
    ("HardSigmoid", [X], {"alpha": 0.4, "beta": 0.3}),
    ("Shrink", [X], {"lambd": 0.7, "bias": 0.2}),
    ("Gelu", [X], {"approximate": "tanh"}),
    ("Softplus", [Input(np.float32([-12, -15, -20]))], {}),
    ("Mod", [X, np.float32(0.4)], {"fmod": 1}),
    ("Clip", [X], {"min": -0.3, "max": 0.6, "opset": 7}),
    ("Clip", [X, None, np.float32(0.2)], {}),
    ("Clip", [X, Input(np.float32(-0.4)), np.float32(0.2)], {}),
    ("Clip", [WHOLE, np.int32(-2)], {}),
    ("CastLike", [WHOLE, X], {}),
    ("Where", [FLAGS, X, np.float32(2)], {}),
    ("IsNaN", [Input(np.float32([1, np.nan, np.inf]))], {}),
    ("IsInf", [Input(np.float32([1, -np.inf, np.inf]))], {"detect_negative": 0}),
    ("Dropout", [X, np.float32(0.5), np.False_], {"outputs": 2}),
    ("Dropout", [X], {"ratio": 0.3, "opset": 10}),
    ("Constant", [], {"value_ints": [1, 2]}),
    ("ConstantOfShape", [ints(2, 3)], {"value": numpy_helper.from_array(np.int32([7]))}),
    ("EyeLike", [data(3, 5)], {"k": 1}),
    ("Range", [np.int64(9), np.int64(-2), np.int64(-3)], {}),
    ("Range", [np.float32(0.5), np.float32(2), np.float32(0.4)], {}),
    ("Shape", [STREAM], {"start": -2}),
    ("Size", [STREAM], {}),
    ("Reshape", [X, ints(0, -1)], {}),
    ("Reshape", [STREAM, ints(-1, 3)], {}),
    *(("Flatten", [X], {"axis": axis}) for axis in (0, 2, 3, -1)),
    ("Squeeze", [data(1, 3, 1)], {}),
    ("Squeeze", [data(1, 3, 1)], {"axes": [-1], "opset": 11}),
    ("Unsqueeze", [X, ints(-1, 1)], {}),
    ("Transpose", [X], {}),
    ("Transpose", [X], {"perm": [1, 2, 0]}),
    ("Concat", [X, data(2, 0, 5), data(2, 4, 5)], {"axis": -2}),
    ("Split", [X, ints(1, 4)], {"axis": 2, "outputs": 2}),
    ("Split", [X], {"axis": 2, "outputs": 3, "num_outputs": 3}),
    ("Split", [X], {"outputs": 2, "opset": 11}),
    ("Expand", [data(3, 1), ints(2, 1, 5)], {}),
    ("Tile", [X, ints(2, 1, 3)], {}),
    ("Tile", [data(1, 3), ints(4, 1)], {}),
    *(("Pad", [X, ints(0, 2, 1, 0, 1, 3)], {"mode": mode}) for mode in ("constant", "reflect", "edge", "wrap")),
    *(("Pad", [STREAM, ints(0, 2, 0, 0, 3, 0)], {"mode": mode}) for mode in ("constant", "reflect", "edge")),
    ("Pad", [X, ints(-1, 2), np.float32(4), ints(-1)], {}),
    ("Pad", [X, ints(0, 1, 1, 0, 0, 2), Input(np.float32(4))], {}),
    ("Pad", [X], {"pads": [0, 1, 0, 0, 0, 2], "value": 1.5, "opset": 10}),
    *(("Trilu", [X, np.int64(1)], {"upper": upper}) for upper in (0, 1)),
    *(("DepthToSpace", [data(1, 12, 2, 3)], {"blocksize": 2, "mode": mode}) for mode in ("DCR", "CRD")),
    ("SpaceToDepth", [data(1, 3, 4, 6)], {"blocksize": 2}),
    ("Resize", [STREAM, None, np.float32([1, 3, 2])], {}),
    (
        "Resize",
        [X, None, None, ints(2, 3, 15)],
        {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"},
    ),
    ("Upsample", [X], {"scales": [1.0, 1.0, 2.0], "opset": 7}),
    ("Slice", [X], {"starts": [1, -3], "ends": [9, -1], "axes": [1, 2], "opset": 9}),
    ("Gather", [X, ints(-1, 0, 3).reshape(1, 3)], {"axis": 2}),
    ("Gather", [X, Input(np.int32([[-1, 0], [2, -3]]))], {"axis": -2}),
    ("Gather", [STREAM, np.int64(-1)], {"axis": 1}),
    ("Gather", [STREAM, ints(0, -1)], {"axis": 1}),
    ("GatherElements", [X, Input(ints(0, -1, 2, 1, 1, -3, 0, 2).reshape(2, 2, 2))], {"axis": 1}),
    ("GatherND", [X, Input(ints(1, -1, 0, 1).reshape(2, 2))], {}),
    ("GatherND", [X, Input(ints(1, -1, 0, 1).reshape(2, 1, 2))], {"batch_dims": 1}),
    ("ScatterND", [X, Input(ints(1, -1, 0, 1).reshape(2, 2)), data(2, 5)], {}),
    ("ScatterND", [X, ints(0, 2, 1, 0).reshape(2, 2), data(2, 5)], {}),
    ("ScatterElements", [data(3, 5), Input(ints(1, -1, 0, 2).reshape(2, 2)), data(2, 2)], {"axis": 1}),
    ("OneHot", [Input(ints(0, -1, 9, 2).reshape(2, 2)), np.int64(5), np.float32([0.5, 2])], {"axis": 1}),
    *(("ReverseSequence", [data(5, 2, 3), n], {}) for n in (Input(ints(3, 5)), ints(5, 5))),
    *(("CumSum", [X, np.int64(-1)], {"exclusive": e, "reverse": r}) for e in (0, 1) for r in (0, 1)),
    *(("LpNormalization", [X], {"p": p, "axis": 1}) for p in (1, 2)),
    *((kind, [data(2, 3, 5, 2)], {}) for kind in ("GlobalAveragePool", "GlobalMaxPool")),
    ("ReduceMean", [WHOLE], {}),
    ("ReduceMax", [FLAGS, ints(0)], {}),
    ("ReduceSum", [X], {"noop_with_empty_axes": 1}),
]


@each(("kind", "operands", "attributes"), CASES, ids=[case[0] for case in CASES])
def test_operator(kind, operands, attributes):
    check_operator(kind, *operands, **attributes)


@each("x", [data(1, 11, 3), STREAM], ids=["fixed", "unbounded"])
@each("span", [(0, BIG, 1), (2, -3, 1), (-1, BIG, 1), (1, BIG, 3), (0, 4, 2), (-1, -BIG, -1), (-2, 1, -2), (-4, -1, 1)])
def test_slice(x, span):
    check_operator("Slice", x, ints(span[0]), ints(span[1]), ints(1), ints(span[2]))


@each("span", [(4, 2, 1), (-99, 99, 1), (99, -99, -3), (-99, -BIG, -1)])
def test_slice_clamps(span):
    check_operator("Slice", X, ints(span[0]), ints(span[1]), ints(2), ints(span[2]))


@each("kind", ["Sum", "Prod", "Max", "Min", "Mean", "L1", "L2", "SumSquare", "LogSum", "LogSumExp"])
def test_reductions(kind):
    x = POSITIVE if kind == "LogSum" else X
    check_operator(f"Reduce{kind}", x)
    check_operator(f"Reduce{kind}", x, ints(-1, 0), keepdims=0)
    check_operator(f"Reduce{kind}", x, axes=[1], opset=11)


@each("kind", ["ArgMax", "ArgMin"])
@each("last", [0, 1])
def test_ties_between_extremes(kind, last):
    check_operator(kind, Input(X.array.round()), axis=-1, select_last_index=last, keepdims=last)
    check_operator(kind, WHOLE, axis=1, select_last_index=last)


@each("kind", ["Softmax", "LogSoftmax", "Hardmax"])
@each("opset", [11, 13])
@each("attributes", [{}, {"axis": 1}, {"axis": -1}])
def test_softmax_changes_meaning_at_opset_13(kind, opset, attributes):
    check_operator(kind, X, opset=opset, **attributes)


def test_shape_arithmetic_on_a_negated_length():
    """Exporters compute padding as -T % n, and Div rounds towards zero."""
    text = """test (float[1,T,3] x) => (int64[] quotient, int64[] rest, int64[] signed) {
        length = Shape<start=1, end=2>(x)
        negated = Neg(length)
        quotient = Div(negated, four)
        rest = Mod(negated, four)
        signed = Mod<fmod=1>(negated, four)
    }"""
    check(parse(text, four=ints(4)), {"x": floats(1, 7, 3)}, time_axes={None: 1})
