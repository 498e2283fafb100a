"""TFLite's float, integer and boolean operators, and its data movement, against the runtimes."""

import itertools

import numpy as np
import pytest

from tests.frontends.onnx_support import floats, operations
from tests.frontends.tflite_support import Net, Options, check, i32, micro

FUSED = ["NONE", "RELU", "RELU_N1_TO_1", "RELU6"]
EVERY_TYPE = [np.float32, np.int32, np.int8, np.uint8, np.int16]


def integers(*shape, low=-9, high=10, dtype=np.int32, seed=0):
    return np.random.default_rng([seed, *shape]).integers(low, high, shape).astype(dtype)


def source(net, dtype, *shape, seed=0):
    """An input of any type. A narrow one is quantized."""
    if dtype in (np.float32, np.int32):
        return net.input((floats(*shape, seed=seed) * 20).astype(dtype))
    array = integers(*shape, low=np.iinfo(dtype).min, high=np.iinfo(dtype).max + 1, dtype=dtype, seed=seed)
    return net.input(array, scale=0.05, zero_point=0 if dtype == np.int16 else 7)


def test_functions_of_one_float():
    net = Net()
    x = net.input(np.append(floats(30, scale=3), np.float32([0, 0.5, 1.5, -2.5, 7])).reshape(5, 7))
    positive = net.input(np.abs(floats(5, 7)) + 0.1)
    kinds = "ABS CEIL COS ELU EXP FLOOR HARD_SWISH LOGISTIC LOG_SOFTMAX NEG RELU RELU6 RELU_0_TO_1 RELU_N1_TO_1 ROUND"
    net.output(*(net.op(kind, x) for kind in [*kinds.split(), "SIGN", "SIN", "SQUARE", "TANH", "ZEROS_LIKE"]))
    net.output(*(net.op(kind, positive) for kind in ("LOG", "RSQRT", "SQRT")))
    net.output(net.op("LEAKY_RELU", x, options=Options("LeakyRelu", alpha=0.3)))
    net.output(*(net.op("GELU", x, options=Options("Gelu", approximate=rough)) for rough in (False, True)))
    net.output(*(net.op("SOFTMAX", x, options=Options("Softmax", beta=beta)) for beta in (1, 0.4)))
    net.output(net.op("PRELU", x, floats(7)), net.op("POW", positive, x), net.op("POW", x, np.float32(3)))
    for tensor in (x, net.input(floats(2, 3, scale=1e-8))):
        net.output(net.op("L2_NORMALIZATION", tensor, options=Options("L2Norm")))
    check(net)


@pytest.mark.parametrize("dtype", [np.float32, np.int32])
def test_arithmetic_and_comparisons_broadcast(dtype):
    net = Net()
    x, y = net.input(integers(2, 1, 7).astype(dtype)), net.input(np.array([[3], [-2], [5]], dtype))
    for kind, fused in itertools.product(["Add", "Sub", "Mul", "Div"], FUSED):
        net.output(net.op(kind.upper(), x, y, options=Options(kind, fused_activation_function=fused)))
    for kind in ("FLOOR_DIV", "FLOOR_MOD", "MAXIMUM", "MINIMUM", "SQUARED_DIFFERENCE"):
        net.output(net.op(kind, x, y))
    for kind in ("EQUAL", "NOT_EQUAL", "GREATER", "GREATER_EQUAL", "LESS", "LESS_EQUAL"):
        net.output(net.op(kind, x, y, out=net.tensor(dtype=bool)))
    net.output(net.op("ADD_N", x, x, integers(2, 1, 7, seed=1).astype(dtype)))
    check(net)


def test_logic_and_selection():
    net = Net()
    p, q, rows = (net.input(floats(*shape) > 0) for shape in ((3, 5), (5,), (3,)))
    x, y = net.input(floats(3, 5, seed=1)), net.input(floats(3, 5, seed=2))
    net.output(net.op("LOGICAL_AND", p, q), net.op("LOGICAL_OR", p, q), net.op("LOGICAL_NOT", p))
    net.output(net.op("SELECT_V2", q, x, np.float32(2), out=net.like(x)))
    net.output(*(net.op("SELECT", condition, x, y, out=net.like(x)) for condition in (p, rows)))
    net.output(*(net.op(kind, p, i32(0), options=Options("Reducer")) for kind in ("REDUCE_ALL", "REDUCE_ANY")))
    net.output(net.op("BITWISE_XOR", net.input(integers(7)), integers(7, seed=1)))
    check(net, compiled=True)


def test_casts():
    net, types = Net(), (np.float32, np.int32, np.int64, np.int8, np.int16, bool)
    for old in types:
        x = net.input(np.array([0, 0.4, 1.5, -2.7, 99.9, -0.5]).astype(old))
        net.output(*(net.op("CAST", x, out=net.tensor(dtype=new)) for new in types))
    check(net)


@pytest.mark.parametrize("dtype", [np.float32, np.int32])
def test_reductions(dtype):
    net = Net()
    x = net.input(integers(2, 3, 5, low=-3, high=4).astype(dtype))
    kinds = ["SUM", "MEAN", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD"]
    for kind, axes, keep in itertools.product(kinds, [(1,), (-1, 0), (1, 1), ()], [False, True]):
        net.output(net.op(kind, x, i32(*axes), options=Options("Reducer", keep_dims=keep)))
    for axis, exclusive, reverse in itertools.product([0, -1], [False, True], [False, True]):
        net.output(net.op("CUMSUM", x, np.int32(axis), options=Options("Cumsum", exclusive=exclusive, reverse=reverse)))
    check(net)


@pytest.mark.parametrize("dtype", [np.float32, np.int32, np.int8, np.uint8])
def test_the_first_extreme_wins(dtype):
    net = Net()
    x = net.input(integers(3, 7, low=0, high=3).astype(dtype))
    for kind, axis, (code, result) in itertools.product(["Max", "Min"], [0, -1], [(2, np.int32), (4, np.int64)]):
        options = Options(f"Arg{kind}", output_type=code)
        net.output(net.op(f"ARG_{kind.upper()}", x, i32(axis), out=net.tensor(dtype=result), options=options))
    check(net)


@pytest.mark.parametrize("dtype", EVERY_TYPE)
def test_rearranging(dtype):
    net = Net()
    x, y = source(net, dtype, 2, 1, 6, 3), source(net, dtype, 2, 1, 6, 3, seed=1)
    net.output(net.op("RESHAPE", x, i32(4, -1)), net.op("RESHAPE", x, options=Options("Reshape", new_shape=[-1, 9])))
    net.output(net.op("EXPAND_DIMS", x, np.int32(-1)), net.op("TRANSPOSE", x, i32(3, 0, -2, 1)))
    net.output(*(net.op("SQUEEZE", x, options=Options("Squeeze", squeeze_dims=axes)) for axes in ([], [-3])))
    net.output(net.op("REVERSE_V2", x, i32(2, 3)), net.op("BROADCAST_TO", x, i32(2, 2, 3, 6, 3), version=2))
    net.output(net.op("TILE", x, i32(1, 2, 1, 3)), net.op("TILE", x, i32(1, 3, 1, 1)))
    for axis in (0, -2):
        net.output(net.op("CONCATENATION", x, y, x, options=Options("Concatenation", axis=axis)))
        net.output(net.op("PACK", x, y, options=Options("Pack", values_count=2, axis=axis)))

    def parts():
        return [net.like(x) for _ in range(3)]

    net.output(*net.op("UNPACK", x, out=parts(), options=Options("Unpack", num=3, axis=-1)))
    net.output(*net.op("SPLIT", np.int32(-2), x, out=parts(), options=Options("Split", num_splits=3)))
    net.output(*net.op("SPLIT_V", x, i32(1, -1, 2), np.int32(2), out=parts(), options=Options("SplitV", num_splits=3)))
    net.output(net.op("MAXIMUM", x, y), net.op("REDUCE_MIN", x, i32(2), options=Options("Reducer")))
    check(net, compiled=dtype == np.int8)


@pytest.mark.parametrize("dtype", EVERY_TYPE)
def test_padding_is_the_zero_point(dtype):
    net, amounts = Net(), i32([0, 0], [2, 1], [0, 3], [1, 0])
    x = source(net, dtype, 1, 4, 5, 3)
    net.output(net.op("PAD", x, amounts), net.op("PADV2", x, amounts, source(net, dtype, 1)))
    net.output(net.op("PADV2", x, amounts, net.constant(dtype(5), scale=x.scale, zero_point=x.zero_point)))
    for mode in ("REFLECT", "SYMMETRIC"):
        net.output(net.op("MIRROR_PAD", x, amounts, options=Options("MirrorPad", mode=mode)))
    net.output(net.op("SPACE_TO_BATCH_ND", x, i32(2, 3), i32([1, 1], [0, 1])))
    check(net, compiled=dtype == np.int8)


@pytest.mark.parametrize("dtype", [np.float32, np.int8])
def test_blocks(dtype):
    net = Net()
    image, sequence = source(net, dtype, 12, 4, 6, 8), source(net, dtype, 6, 7, 2)
    net.output(net.op("DEPTH_TO_SPACE", image, options=Options("DepthToSpace", block_size=2)))
    net.output(net.op("SPACE_TO_DEPTH", image, options=Options("SpaceToDepth", block_size=2)))
    net.output(net.op("BATCH_TO_SPACE_ND", image, i32(2, 3), i32([1, 0], [2, 3])))
    net.output(*(net.op(kind, sequence, i32(3), i32([2, 0])) for kind in ("BATCH_TO_SPACE_ND", "SPACE_TO_BATCH_ND")))
    check(net)


def test_shapes_and_ranges():
    net = Net()
    x, value, indices = net.input(floats(2, 1, 5)), net.input(np.float32(1.5)), net.input(i32([0, 3], [-1, 4]))
    shape = net.op("SHAPE", x, out=net.tensor(dtype=np.int32), options=Options("Shape", out_type=2))
    net.output(net.op("FILL", shape, value, out=net.like(x)), net.op("BROADCAST_ARGS", shape, i32(3, 1)))
    net.output(net.op("RANGE", np.int32(9), net.op("RANK", x, out=net.tensor(dtype=np.int32)), np.int32(-4)))
    for axis in (0, -1):
        operands = indices, np.int32(4), value, np.float32(-2)
        net.output(net.op("ONE_HOT", *operands, out=net.like(x), options=Options("OneHot", axis=axis)))
    check(net)


@pytest.mark.parametrize("dtype", [np.float32, np.int8])
def test_slices(dtype):
    net = Net()
    x = source(net, dtype, 4, 5, 7)
    net.output(net.op("SLICE", x, i32(1, 0, 2), i32(2, -1, -1), out=net.like(x, (2, 5, 5))))
    for begin, end, strides, masks in [
        ((1, -4, 0), (9, -1, 7), (1, 2, 3), {}),
        ((3, 4, -1), (0, -9, 2), (-1, -2, -1), {}),
        ((2, 2, 2), (3, 3, 3), (1, -1, 2), {"begin_mask": 3, "end_mask": 6}),
        ((-1, 1, 2), (0, 4, 3), (1, 1, 1), {"shrink_axis_mask": 5}),
        ((1,), (3,), (1,), {}),
        ((0, 2), (0, 5), (1, 1), {"ellipsis_mask": 1}),
        ((1, 0, 0, 3), (3, 0, 0, 4), (1, 1, 1, 1), {"new_axis_mask": 2, "ellipsis_mask": 4, "shrink_axis_mask": 8}),
        ((1, 2, 3), (2, 3, 3), (1, 2, 1), {"offset": True}),
    ]:
        options = Options("StridedSlice", **masks)
        net.output(net.op("STRIDED_SLICE", x, i32(*begin), i32(*end), i32(*strides), options=options))
    check(net)


def test_positions_that_come_at_run_time():
    net = Net()
    x, start, i = net.input(floats(4, 5, 7)), net.input(i32(1, 2, 3)), net.input(np.int32(0))
    net.output(net.op("SLICE", x, start, i32(2, 1, 3), out=net.like(x, (2, 1, 3))))
    for update in (floats(2, 5, 6), floats(1, 1, 1), floats(4, 5, 7, seed=1)):
        net.output(*(net.op("DYNAMIC_UPDATE_SLICE", x, update, where) for where in (start, i32(9, 0, -1))))
    for size, masks in ((1, {"shrink_axis_mask": 2}), (2, {})):
        begin, end = (
            net.op("PACK", np.int32(first), index, options=Options("Pack", values_count=2))
            for first, index in ((0, i), (3, net.op("ADD", i, np.int32(size), options=Options("Add"))))
        )
        net.output(net.op("STRIDED_SLICE", x, begin, end, i32(1, 1), options=Options("StridedSlice", **masks)))
    check(net, calls=[[*net.feeds[:2], np.array(index, np.int32)] for index in (0, 3, -3)], compiled=True)


@pytest.mark.parametrize("dtype", [np.float32, np.int8])
def test_gathering(dtype):
    net = Net()
    x, indices = source(net, dtype, 2, 3, 4, 5), net.input(integers(2, 3, 2, low=0, high=2))
    for axis, shared in ((0, 0), (-1, 0), (1, 1), (2, 1), (3, -1)):
        net.output(net.op("GATHER", x, indices, options=Options("Gather", axis=axis, batch_dims=shared)))
    net.output(net.op("GATHER_ND", x, indices), net.op("EMBEDDING_LOOKUP", net.input(i32(1, 0, 1)), x, out=net.like(x)))
    check(net, compiled=True)


@pytest.mark.parametrize("dtype", [np.float32, np.int8])
def test_resizing(dtype):
    net = Net()
    x, kinds = source(net, dtype, 1, 4, 6, 3), {"RESIZE_NEAREST_NEIGHBOR": "ResizeNearestNeighbor"}
    kinds |= {"RESIZE_BILINEAR": "ResizeBilinear"} if dtype == np.float32 else {}
    sizes, alignments = [(8, 18), (7, 4), (1, 6), (3, 11)], [{}, {"align_corners": True}, {"half_pixel_centers": True}]
    for kind, size, alignment in itertools.product(kinds, sizes, alignments):
        net.output(
            net.op(kind, x, i32(*size), out=net.like(x, (1, *size, 3)), options=Options(kinds[kind], **alignment))
        )
    check(net)
    check(net, micro)


def test_dense_layers_and_matrix_products():
    net = Net()
    x = net.input(floats(2, 3, 10, scale=2))
    for fused, keep in itertools.product(FUSED, [False, True]):
        options = Options("FullyConnected", fused_activation_function=fused, keep_num_dims=keep)
        net.output(net.op("FULLY_CONNECTED", x, floats(7, 10), floats(7), options=options))
    net.output(net.op("FULLY_CONNECTED", x, net.input(floats(7, 15)), None, options=Options("FullyConnected")))
    for adj_x, adj_y in itertools.product([False, True], repeat=2):
        shape = (5, 3 if adj_x else 10)[:: 1 if adj_y else -1]
        for right in (floats(*shape), net.input(floats(4, 1, *shape))):
            net.output(net.op("BATCH_MATMUL", x, right, options=Options("BatchMatMul", adj_x=adj_x, adj_y=adj_y)))
    check(net)


@pytest.mark.parametrize("padding", ["SAME", "VALID"])
def test_convolutions_and_pooling(padding):
    net = Net()
    x = net.input(floats(2, 9, 10, 6))
    for (down, across), dilation, fused in zip([(1, 1), (2, 3), (1, 1), (3, 2)], [1, 1, 2, 1], FUSED, strict=True):
        common = {"padding": padding, "stride_h": down, "stride_w": across, "fused_activation_function": fused}
        dilated = {**common, "dilation_h_factor": dilation, "dilation_w_factor": 2 * dilation - 1}
        for shape in ((5, 3, 2, 6), (9, 2, 3, 2)):
            net.output(net.op("CONV_2D", x, floats(*shape), floats(shape[0]), options=Options("Conv2D", **dilated)))
        for count in (1, 2):
            options = Options("DepthwiseConv2D", depth_multiplier=count, **dilated)
            net.output(net.op("DEPTHWISE_CONV_2D", x, floats(1, 3, 2, 6 * count), floats(6 * count), options=options))
        for kind in ("AVERAGE_POOL_2D", "L2_POOL_2D", "MAX_POOL_2D"):
            net.output(net.op(kind, x, options=Options("Pool2D", filter_height=3, filter_width=4, **common)))
    check(net)


@pytest.mark.parametrize("padding", ["SAME", "VALID"])
def test_transposed_convolutions(padding):
    net = Net()
    x = net.input(floats(1, 4, 5, 3))
    for kernel, stride, spare, fused in [(3, 1, 0, "NONE"), (3, 2, 0, "RELU"), (4, 3, 1, "RELU6"), (2, 3, 2, "NONE")]:
        sizes = [n * stride - spare if padding == "SAME" else (n - 1) * stride + kernel + spare for n in (4, 5)]
        options = Options(
            "TransposeConv", padding=padding, stride_h=stride, stride_w=stride, fused_activation_function=fused
        )
        operands = i32(1, *sizes, 7), floats(7, kernel, kernel, 3), x, *([floats(7)] if stride > 1 else [])
        net.output(net.op("TRANSPOSE_CONV", *operands, out=net.like(x), options=options))
    check(net)


@pytest.mark.parametrize("block", [(3,), (2, 3)])
def test_a_convolution_between_moves_to_the_batch_is_dilated(block):
    net, flat = Net(), len(block) == 1
    pads, crops = i32([1, 2], [4, 3])[-len(block) :], i32([0, 1], [1, 1])[-len(block) :]
    x = net.op("SPACE_TO_BATCH_ND", net.input(floats(1, *(7, 8)[-len(block) :], 3)), i32(*block), pads)
    x = net.op("EXPAND_DIMS", x, np.int32(-3)) if flat else x
    options = Options("Conv2D", padding="VALID", stride_h=1, stride_w=1)
    x = net.op("CONV_2D", x, floats(5, len(block), 3, 3), floats(5), out=net.tensor((3, 1, 3, 5)), options=options)
    x = net.op("RESHAPE", x, i32(3, -1, 5)) if flat else x
    net.output(net.op("BATCH_TO_SPACE_ND", x, i32(*block), crops))
    assert [op.attrs["dilation"] for op in operations(check(net), "conv2d")] == [(1, *block)[-2:]]
