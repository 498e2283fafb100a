"""Constants are read and folded in the file's own types, and what has to be guessed is said."""

import numpy as np
import pytest

from midlevel_tosa.errors import Refusal
from tests.frontends.onnx_support import floats
from tests.frontends.tflite_support import Net, Options, assert_same, check, checked, i32, interpret, load, schema


def added_to_input(net, constant, dtype=np.float32):
    net.output(net.op("ADD", net.input(np.ones(constant.shape, dtype)), constant, options=Options("Add")))
    return net


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_a_double_is_cast_with_all_its_digits(dtype):
    net = Net()
    cast = net.op("CAST", np.float64([2**24 + 1, 2.99999999999, -123456789.5]), out=net.tensor((3,), dtype))
    check(added_to_input(net, cast, dtype))


def test_bfloat16_constants():
    net = Net()
    halves = net.constant((floats(7).view(np.uint32) >> 16).astype(np.uint16), dtype="bfloat16")
    check(added_to_input(net, net.op("CAST", halves, out=net.tensor((7,)))))


@pytest.mark.parametrize("kind", ["int2", "int4", "uint4"])
def test_packed_constants(kind):
    net = Net()
    packed = net.constant(
        np.uint8([0x1B, 0xE4, 0x9C, 0x72][: 2 if kind == "int2" else 4]), dtype=kind, shape=(7,), scale=0.5
    )
    check(added_to_input(net, net.op("DEQUANTIZE", packed, out=net.tensor((7,)))))


def test_int2_weights_in_a_float_layer():
    net = Net()
    weights = net.constant(np.arange(3, 250, 13, dtype=np.uint8)[:10], dtype="int2", shape=(5, 8), scale=0.3)
    net.output(
        net.op("FULLY_CONNECTED", net.input(floats(3, 8)), weights, floats(5), options=Options("FullyConnected"))
    )
    assert checked(net).passed


@pytest.mark.parametrize("ends", [(0, 0.3, 0.1), (1, 300, 0.1), (2, -0.7, -0.3)])
def test_a_float_range_is_counted_and_summed_in_float32(ends):
    net = Net()
    net.output(
        net.op(
            "MUL", net.input(floats(1)), net.op("SIN", net.op("RANGE", *map(np.float32, ends))), options=Options("Mul")
        )
    )
    check(net)


@pytest.mark.parametrize("dtype", [np.int8, np.int16])
def test_narrow_integers_without_scales_are_plain_numbers(dtype):
    net, limits = Net(), np.iinfo(dtype)
    x = net.input(np.array([limits.min, limits.max, -7, 7, -7, 0, limits.min], dtype))
    y = net.input(np.array([3, -5, 2, -2, -3, 9, limits.max], dtype))
    net.output(net.op("FLOOR_DIV", x, y), net.op("FLOOR_MOD", x, y), net.op("NEG", y))
    check(net, compiled=True)


@pytest.mark.parametrize("kind", ["string", "complex64", "float8_e5m2"])
def test_a_constant_of_another_type_is_not_called_damaged(kind):
    net = Net()
    net.output(net.op("GATHER", net.constant(np.ones(24, np.uint8), dtype=kind, shape=(3,)), net.input(i32(1))))
    with pytest.raises(Refusal, match=f"holds {kind}, which is not supported"):
        load(net)


def test_weights_that_are_stored_in_other_ways_are_not_called_damaged():
    net = Net()
    added_to_input(net, net.op("DEQUANTIZE", net.constant(np.int8([1, 2]), scale=[]), out=net.tensor((2,))))
    weights = net.graph.tensors[0]
    weights.quantization.detailsType = schema.QuantizationDetails.BlockwiseQuantization
    weights.quantization.details = schema.BlockwiseQuantizationT(blockSize=2)
    with pytest.raises(Refusal, match="quantized in blocks"):
        load(net)
    weights.buffer, weights.externalBuffer = 0, 1
    with pytest.raises(Refusal, match="kept in another file"):
        load(net)


def test_an_input_without_a_rank_is_a_scalar_with_a_warning_until_it_is_given_a_shape():
    net = Net()
    net.output(net.op("TANH", net.input(np.float32(0.3))))
    assert not load(net).warnings
    net.graph.tensors[0].hasRank, net.graph.tensors[0].shapeSignature = False, [-1]
    (warning,) = check(net).warnings
    assert "--input-shape" in warning
    assert not check(net, calls=[[floats(3, 5)]], input_shapes={"t0": (3, 5)}).warnings
    assert checked(net, input_shape={"t0": (3, 5)}).passed


@pytest.mark.parametrize("assigned_first", [False, True])
def test_a_variable_without_an_initial_value_starts_at_zero_with_a_warning(assigned_first):
    net = Net()
    x = net.input(floats(3))
    handle = net.op("VAR_HANDLE", out=net.tensor(dtype="resource"), options=Options("VarHandle", shared_name="v"))
    if assigned_first:
        net.op("ASSIGN_VARIABLE", handle, x, out=[])
    net.output(net.op("READ_VARIABLE", handle, out=net.like(x)))
    net.op("ASSIGN_VARIABLE", handle, x, out=[])
    model = load(net)
    assert ["'v' have no initial value" in text for text in model.warnings] == ([] if assigned_first else [True])
    assert_same(interpret(model, [net.feeds] * 2), [[net.feeds[0] * assigned_first], net.feeds])
