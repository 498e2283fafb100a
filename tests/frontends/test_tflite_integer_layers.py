"""Quantized layers against TFLite Micro, or against LiteRT for what it lacks."""

import math

import numpy as np
import pytest

from midlevel_tosa.errors import Refusal
from tests.frontends.tflite_integer_support import (
    ACTIVATIONS,
    I8,
    I16,
    U8,
    assert_all_integer,
    emit,
    integers,
    quantization,
    random_input,
    runtime_for,
)
from tests.frontends.tflite_support import Net, Options, check, i32, litert, load, micro, type_code

KINDS = [(I8, np.int32), (U8, np.int32), (I16, np.int64)]


@pytest.fixture
def rng():
    return np.random.default_rng(5)


def parameters(net, rng, x, shape, axis, bias_type, per_channel, ties=False, int4=False):
    """Weights and a bias that keep the output's range near the input's."""
    count, dtype = shape[axis], U8 if x.dtype == U8 else I8
    scales = rng.uniform(0.5, 2, count if per_channel and dtype == I8 else 1) / math.sqrt(math.prod(shape) / count)
    scales /= 6 if int4 else 100
    scales = (2 ** np.round(np.log2(scales)) if ties else scales).astype(np.float32)
    described = {"scale": scales, "axis": axis, "zero_point": 119 if dtype == U8 else 0}
    values = integers(rng, shape, dtype)
    if ties and dtype == I8:
        values &= ~31
    if int4:
        nibbles = np.resize(values.view(U8) >> 4, (math.ceil(values.size / 2), 2))
        values, described = nibbles[:, 0] | nibbles[:, 1] << 4, described | {"shape": shape, "dtype": "int4"}
    weights = net.constant(values, **described)
    if bias_type is None:
        return [weights]
    bias = (rng.normal(size=count) / (x.scale * scales)).astype(np.int64) & (~31 if ties else -1)
    return [weights, net.constant(bias.astype(bias_type), scale=x.scale * scales)]


def output_size(size, kernel, stride, dilation, padding):
    return -(-(size if padding == "SAME" else size - (kernel - 1) * dilation) // stride)


WINDOWS = [
    ((3, 3), (1, 1), (1, 1), "SAME"),
    ((2, 4), (2, 3), (1, 1), "SAME"),
    ((3, 2), (1, 1), (2, 3), "VALID"),
    ((1, 1), (2, 1), (1, 1), "VALID"),
]


def add_convolutions(net, rng, depthwise, dtype, bias_type, int4=False):
    for i, (kernel, strides, dilations, padding) in enumerate(WINDOWS):
        ties, multiplier, groups = i == 3, 1 + i % 2, 3 if i == 2 and dtype != U8 else 1
        x = random_input(net, rng, (2, 7, 10, 9), dtype, ties=ties)
        shape, axis = ((1, *kernel, 9 * multiplier), 3) if depthwise else ((21, *kernel, 9 // groups), 0)
        operands = [x, *parameters(net, rng, x, shape, axis, bias_type, i != 1, ties, int4)]
        fields = dict(
            zip(("stride_h", "stride_w", "dilation_h_factor", "dilation_w_factor"), strides + dilations, strict=True)
        )
        fields |= {"padding": padding, "fused_activation_function": ACTIVATIONS[3 - i]}
        options = (
            Options("DepthwiseConv2D", depth_multiplier=multiplier, **fields)
            if depthwise
            else Options("Conv2D", **fields)
        )
        sizes = [output_size(*item, padding) for item in zip((7, 10), kernel, strides, dilations, strict=True)]
        kind = "DEPTHWISE_CONV_2D" if depthwise else "CONV_2D"
        emit(net, kind, operands, (2, *sizes, shape[axis]), dtype, quantization(rng, dtype, 16, ties), options)


@pytest.mark.parametrize(("dtype", "bias_type"), [*KINDS, (I16, np.int32), (I8, None), (I16, None)])
def test_convolution(rng, dtype, bias_type):
    net = Net()
    add_convolutions(net, rng, False, dtype, bias_type)
    assert_all_integer(check(net, runtime_for(dtype), compiled=True))


@pytest.mark.parametrize(("dtype", "bias_type"), [*KINDS, (I8, None)])
def test_depthwise_convolution(rng, dtype, bias_type):
    net = Net()
    add_convolutions(net, rng, True, dtype, bias_type)
    assert_all_integer(check(net, runtime_for(dtype), compiled=True))


@pytest.mark.parametrize("depthwise", [False, True])
def test_convolution_with_int4_weights(rng, depthwise):
    net = Net()
    add_convolutions(net, rng, depthwise, I8, np.int32, int4=True)
    check(net, micro)


@pytest.mark.parametrize(("dtype", "bias_type"), [*KINDS, (I8, None)])
def test_transposed_convolution(rng, dtype, bias_type):
    net = Net()
    cases = [((3, 3), (2, 2), "SAME", (8, 9)), ((2, 4), (3, 1), "VALID", (12, 8)), ((1, 5), (2, 3), "SAME", (8, 15))]
    for i, (kernel, (down, across), padding, sizes) in enumerate(cases):
        x, shape = random_input(net, rng, (2, 4, 5, 7), dtype), (2, *sizes, 5)
        weights, *bias = parameters(net, rng, x, (5, *kernel, 7), 0, bias_type, i != 1)
        fields = {"stride_h": down, "stride_w": across, "padding": padding, "fused_activation_function": ACTIVATIONS[i]}
        operands, described = [i32(*shape), weights, x, *bias], quantization(rng, dtype)
        emit(net, "TRANSPOSE_CONV", operands, shape, dtype, described, Options("TransposeConv", **fields))
    assert_all_integer(check(net, runtime_for(dtype), compiled=True))


@pytest.mark.parametrize(("dtype", "bias_type"), [*KINDS, (I16, np.int32), (I8, None), (I16, None)])
def test_fully_connected(rng, dtype, bias_type):
    net = Net()
    for i, activation in enumerate([*ACTIVATIONS, "NONE"]):
        ties, keep = i == 4, i < 2
        x = random_input(net, rng, (3, 17, 37), dtype, ties=ties)
        operands = [x, *parameters(net, rng, x, (43, 37), 0, bias_type, i % 2, ties, int4=dtype == I8 and i == 2)]
        fields = {"quantized_bias_type": type_code(np.int32)} if bias_type is None and i == 0 else {}
        options = Options("FullyConnected", fused_activation_function=activation, keep_num_dims=keep, **fields)
        shape, described = (3, 17, 43) if keep else (51, 43), quantization(rng, dtype, 16, ties)
        emit(net, "FULLY_CONNECTED", [*operands, None][:3], shape, dtype, described, options)
    assert_all_integer(check(net, runtime_for(dtype), compiled=True))


@pytest.mark.parametrize("dtype", [I8, I16])
def test_batch_matmul(rng, dtype):
    net = Net()
    cases = [((2, 1), (3,), False, False), ((2,), (2,), True, False), ((2,), (), False, True), ((), (2,), True, True)]
    for left, right, adj_x, adj_y in cases:
        shapes = (*left, *((19, 5) if adj_x else (5, 19))), (*right, *((7, 19) if adj_y else (19, 7)))
        operands = [
            (net.input if len(shape) > 2 else net.constant)(integers(rng, shape, dtype), **quantization(rng, dtype))
            for shape in shapes
        ]
        shape, options = (*np.broadcast_shapes(left, right), 5, 7), Options("BatchMatMul", adj_x=adj_x, adj_y=adj_y)
        emit(net, "BATCH_MATMUL", operands, shape, dtype, quantization(rng, dtype, 150), options)
    assert_all_integer(check(net, micro, compiled=True))


@pytest.mark.parametrize("dtype", [I8, U8, I16])
@pytest.mark.parametrize("kind", ["AVERAGE_POOL_2D", "MAX_POOL_2D"])
def test_pooling(rng, kind, dtype):
    net, described = Net(), quantization(rng, dtype)
    x = net.input(integers(rng, (2, 7, 10, 11), dtype), **described)
    for (kernel, strides, _, padding), activation in zip(WINDOWS, ACTIVATIONS, strict=True):
        fields = dict(zip(("filter_height", "filter_width", "stride_h", "stride_w"), kernel + strides, strict=True))
        sizes = [output_size(*item, 1, padding) for item in zip((7, 10), kernel, strides, strict=True)]
        options = Options("Pool2D", padding=padding, fused_activation_function=activation, **fields)
        emit(net, kind, [x], (2, *sizes, 11), dtype, described, options)
    assert_all_integer(check(net, runtime_for(dtype), compiled=True))


@pytest.mark.parametrize(
    ("kind", "dtype"),
    [*((kind, dtype) for kind in ("MEAN", "SUM") for dtype in (I8, U8, I16)), ("REDUCE_MAX", I8), ("REDUCE_MIN", I8)],
)
def test_reductions(rng, kind, dtype):
    net = Net()
    for i, axes in enumerate([(1, 2), (-1,), (0,), (1, 3, 1), (2,)]):
        x, keep = random_input(net, rng, (2, 7, 4, 19), dtype, ties=i == 4), i % 2 == 0
        shape = np.zeros(x.shape).sum(tuple(set(axes)), keepdims=keep).shape
        described = quantization(rng, dtype, 5 if kind == "MEAN" else 60)
        if kind.startswith("REDUCE") or i in (2, 4):
            described = {"scale": x.scale, "zero_point": x.zero_point}
        emit(net, kind, [x, i32(*axes)], shape, dtype, described, Options("Reducer", keep_dims=keep))
    assert_all_integer(check(net, runtime_for(dtype), compiled=True))


@pytest.mark.parametrize(
    ("dtype", "target", "scale", "zero_point"),
    [(I8, I8, 2**-8, -128), (U8, U8, 2**-8, 0), (I8, I16, 2**-16, -32768), (I16, I16, 2**-15, 0)],
)
def test_softmax(rng, dtype, target, scale, zero_point):
    net = Net()
    for span, length, beta in ((1, 2, 1), (6, 13, 1), (20, 5, 0.37), (60, 3, 2), (9, 1001, 1), (900, 7, 1), (4, 1, 1)):
        x = random_input(net, rng, (6000 // length, length), dtype, span)
        described = {"scale": scale, "zero_point": zero_point}
        emit(net, "SOFTMAX", [x], x.shape, target, described, Options("Softmax", beta=beta))
    assert_all_integer(check(net, runtime_for(dtype), compiled=True))


@pytest.mark.parametrize("length", [600, 9000])
def test_softmax_of_many_equal_values_is_zero(length):
    """TFLite Micro aborts here."""
    net = Net()
    x = net.input(np.full((1, length), 5, I8), scale=0.1)
    emit(net, "SOFTMAX", [x], x.shape, I8, {"scale": 2**-8, "zero_point": -128}, Options("Softmax", beta=1))
    check(net, lambda content, calls: [[np.full(x.shape, -128, I8)]], compiled=True)


@pytest.mark.parametrize("dtype", [I8, U8])
def test_log_softmax(rng, dtype):
    net = Net()
    for span, length in ((1, 2), (6, 13), (20, 5), (60, 3), (9, 1001), (900, 7)):
        x = random_input(net, rng, (6000 // length, length), dtype, span)
        emit(net, "LOG_SOFTMAX", [x], x.shape, dtype, {"scale": 1 / 16, "zero_point": np.iinfo(dtype).max})
    assert_all_integer(check(net, runtime_for(dtype), compiled=True))


@pytest.mark.parametrize("dtype", [I8, U8])
def test_l2_normalization(rng, dtype):
    net, middle = Net(), np.iinfo(dtype).min + 128
    for length, reach in ((3, 2), (5, 9), (19, 120), (1, 120), (120_001, 125)):
        values = rng.integers(-reach, reach + 1, (-(-3000 // length), length)) + middle + 2
        x = net.input(values.astype(dtype), scale=0.1, zero_point=middle + 2)
        emit(net, "L2_NORMALIZATION", [x], x.shape, dtype, {"scale": 1 / 128, "zero_point": middle}, Options("L2Norm"))
    assert_all_integer(check(net, runtime_for(dtype), compiled=True))


@pytest.mark.parametrize(
    ("kind", "dtype"),
    [("RESIZE_BILINEAR", I8), ("RESIZE_BILINEAR", I16), ("RESIZE_NEAREST_NEIGHBOR", I8)],
)
def test_resize(rng, kind, dtype):
    net, described = Net(), quantization(rng, dtype)
    x = net.input(integers(rng, (2, 5, 7, 3), dtype), **described)
    for sizes in ((10, 14), (13, 3), (1, 9)):
        for corners, centres in ((False, False), (True, False), (False, True)):
            options = Options(kind.title().replace("_", ""), align_corners=corners, half_pixel_centers=centres)
            emit(net, kind, [x, i32(*sizes)], (2, *sizes, 3), dtype, described, options)
    assert_all_integer(check(net, micro if dtype == I8 else litert, compiled=True))


def test_uint8_is_resized_in_float(rng):
    net = Net()
    x = random_input(net, rng, (1, 5, 7, 3), U8)
    options = Options("ResizeBilinear", half_pixel_centers=True)
    net.output(net.op("RESIZE_BILINEAR", x, i32(10, 28), out=net.like(x, (1, 10, 28, 3)), options=options))
    assert check(net, litert, compiled=True).notes


def lstm(rng, dtype, time_major=False, cell_clip=0.0, cell_scale=2**-11, steps=6, extra=None):
    net, units, batch = Net(), 13, 2
    outer = (steps, batch) if time_major else (batch, steps)
    x, described = random_input(net, rng, (*outer, 7), dtype), quantization(rng, dtype, 2.5)
    hidden = net.tensor((batch, units), dtype, variable=True, **described)
    cell = net.tensor((batch, units), I16, cell_scale, variable=True)
    bias_type = np.int32 if dtype == I8 else np.int64
    direct = [parameters(net, rng, x, (units, 7), 0, bias_type, False) for _ in range(4)]
    recurrent = [parameters(net, rng, hidden, (units, units), 0, None, False)[0] for _ in range(4)]
    operands = [x, *(w for w, _ in direct), *recurrent, *[None] * 3, *(bias for _, bias in direct), None, None]
    operands += [hidden, cell, *[None] * 4]
    if extra:
        operands[extra] = recurrent[0]
    fields = {"time_major": time_major, "cell_clip": cell_clip, "fused_activation_function": "TANH"}
    options = Options("UnidirectionalSequenceLSTM", **fields)
    emit(net, "UNIDIRECTIONAL_SEQUENCE_LSTM", operands, (*outer, units), dtype, described, options)
    return net


@pytest.mark.parametrize("dtype", [I8, I16])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"time_major": True, "cell_clip": 0.7, "cell_scale": 2**-12},
        {"cell_clip": 10.0, "cell_scale": 2**-15},
        {"cell_scale": 2**-9, "steps": 1},
        {"cell_scale": 3e-4},
    ],
)
def test_lstm_keeps_its_state_between_calls(rng, dtype, options):
    net = lstm(rng, dtype, **options)
    calls = [[integers(rng, net.feeds[0].shape, dtype)] for _ in range(12)]
    model = check(net, micro, calls, compiled=True)
    assert_all_integer(model)
    assert [op.name for op in model.graph.walk()].count("linear") == 2


@pytest.mark.parametrize(("extra", "message"), [(9, "peepholes"), (16, "projection"), (20, "normalisation")])
def test_lstm_variants_are_refused(rng, extra, message):
    with pytest.raises(Refusal, match=message):
        load(lstm(rng, I8, extra=extra))


@pytest.mark.parametrize(("dtype", "rank", "memory"), [(I16, 1, 8), (I16, 2, 5), (I8, 3, 4), (I8, 1, 1)])
def test_svdf(rng, dtype, rank, memory):
    net, batch, units = Net(), 2, 5
    x, filters = random_input(net, rng, (batch, 11), I8), units * rank
    (features,) = parameters(net, rng, x, (filters, 11), 0, None, False)
    values = integers(rng, (filters, memory), dtype) >> (3 if dtype == I16 else 0)  # the sums fit in 32 bits
    times = net.constant(values, scale=0.5 / int(values.max()))
    state = net.tensor((batch, filters * memory), dtype, variable=True, **quantization(rng, dtype, 20))
    unit = state.scale * times.scale
    bias = net.constant((rng.normal(size=units) / unit).astype(np.int32), scale=unit)
    options = Options("SVDF", rank=rank, fused_activation_function="RELU")
    emit(net, "SVDF", [x, features, times, bias, state], (batch, units), I8, quantization(rng, I8, 16), options)
    calls = [[integers(rng, x.shape, I8)] for _ in range(20)]
    assert_all_integer(check(net, micro, calls, compiled=True))
