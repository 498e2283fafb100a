"""STABLEHLO_COMPOSITE is what its decomposition computes, as it is in LiteRT."""

from pathlib import Path

import numpy as np
import pytest

from midlevel_tosa.errors import Refusal
from tests.frontends.onnx_support import floats, operations
from tests.frontends.tflite_support import Net, Options, check, checked, i32, load


def body_for(net, *tensors):
    inner = Net(net)
    inputs = [inner.like(x) for x in tensors]
    inner.graph.inputs = [x.index for x in inputs]
    return inner, inputs


def call(net, body, *operands, out=None):
    fields = {
        "name": "my.layer",
        "decomposition_subgraph_index": body.index,
        "composite_attributes": [0, 0, 1, 0, 0, 36, 1],
    }
    return net.op("STABLEHLO_COMPOSITE", *operands, out=out, options=Options("StableHLOComposite", **fields))


def rms_norm(net, x, gain):
    body, (x, gain) = body_for(net, x, gain)
    mean = body.op("MEAN", body.op("SQUARE", x), i32(-1), options=Options("Reducer", keep_dims=True))
    factor = body.op("RSQRT", body.op("ADD", mean, np.float32(1e-3), options=Options("Add")))
    body.output(body.op("MUL", body.op("MUL", x, factor, options=Options("Mul")), gain, options=Options("Mul")))
    return body


def test_a_composite_of_one_operator():
    check(Path(__file__).parents[1] / "data/composite.tflite", calls=[[floats(1, 4)]])


def test_composites_nest_and_share_a_decomposition():
    net = Net()
    x = net.input(floats(1, 5, 7))
    outer, (inside,) = body_for(net, x)
    first, second = (outer.constant(floats(7, seed=seed)) for seed in (1, 2))
    norm = rms_norm(net, x, first)
    once = call(outer, norm, inside, first)
    outer.output(call(outer, norm, once, second), once)
    net.output(*call(net, outer, x, out=[net.like(x), net.like(x)]))
    assert check(net, compiled=True).notes == []


def test_a_composite_streams():
    net = Net()
    x, gain = net.input(floats(1, 1, 7), free=[1]), net.constant(floats(7))
    net.output(call(net, rms_norm(net, x, gain), x, gain))
    result = checked(net, streaming=True)
    assert result.passed and result.reference.startswith("LiteRT")


def dense(integer):
    """The int8 weights are an argument of the composite."""
    net, rng = Net(), np.random.default_rng(0)
    weights = net.constant(rng.integers(-127, 128, (5, 9)).astype(np.int8), scale=0.01)
    x = (
        net.input(rng.integers(-128, 128, (3, 9)).astype(np.int8), scale=0.05, zero_point=7)
        if integer
        else net.input(floats(3, 9))
    )
    out = net.tensor((3, 5), np.int8, 0.1, -11) if integer else net.tensor((3, 5))
    body, operands = body_for(net, x, weights)
    bias = body.constant(i32(900, -70, 5, 1, -2222), scale=0.0005) if integer else floats(5)
    body.output(body.op("FULLY_CONNECTED", *operands, bias, out=body.like(out), options=Options("FullyConnected")))
    net.output(call(net, body, x, weights, out=out))
    return net


@pytest.mark.parametrize(("integer", "runtime"), [(True, "tflite-micro"), (False, "LiteRT")])
def test_quantized_layers_within_are_checked_tightly(integer, runtime):
    net = dense(integer)
    assert operations(load(net), "linear")[0].operands[1].constant.dtype == np.int8
    result = checked(net)
    assert result.passed and result.reference.startswith(runtime)
    assert all(comparison.bound is None for comparison in result.comparisons)


def test_a_decomposition_reads_its_arguments_with_its_own_scales():
    net = Net()
    x = net.input(np.int8([-100, 3, 77]), scale=0.5, zero_point=1)
    body, (inside,) = body_for(net, net.tensor((3,), np.int8, 0.1, -4))
    body.output(body.op("DEQUANTIZE", inside, out=body.tensor((3,))))
    net.output(call(net, body, x, out=net.tensor((3,))))
    check(net)


def test_an_unsupported_operator_within_is_named_with_its_composite():
    net = Net()
    body, (inside,) = body_for(net, x := net.input(floats(3)))
    body.output(body.op("UNIQUE", inside))
    net.output(call(net, body, x))
    with pytest.raises(Refusal, match=r"UNIQUE \(layer 't1/t1'"):
        load(net)


def test_damaged_composites_are_refused():
    net = Net()
    x = net.input(floats(3))
    net.output(call(net, rms_norm(net, x, x), x))
    with pytest.raises(Refusal, match="other inputs or outputs"):
        load(net)
    net.graph.operators[0].builtinOptions2.decompositionSubgraphIndex = 0
    with pytest.raises(Refusal, match="calls itself"):
        load(net)
    net.graph.operators[0].builtinOptions2 = None
    with pytest.raises(Refusal, match="no decomposition"):
        load(net)


@pytest.mark.parametrize(
    ("kind", "dtype"),
    [
        *((kind, dtype) for kind in ("ADD", "MULTIPLY", "MAXIMUM", "MINIMUM") for dtype in (np.float32, np.int32)),
        ("AND", np.int32),
        ("AND", bool),
        ("MULTIPLY", bool),
    ],
)
def test_stablehlo_arithmetic(kind, dtype):
    net = Net()
    x, y = (floats(3, 5, seed=seed) for seed in (0, 1))
    net.output(
        net.op(f"STABLEHLO_{kind}", *(net.input(z > 0 if dtype is bool else (50 * z).astype(dtype)) for z in (x, y)))
    )
    check(net)


@pytest.mark.parametrize(("low", "high", "gaps"), [([1, 0], [0, 2], [0, 0]), ([2, -1], [-1, 3], [1, 2])])
def test_stablehlo_padding(low, high, gaps):
    net = Net()
    options = Options("StablehloPad", edge_padding_low=low, edge_padding_high=high, interior_padding=gaps)
    net.output(net.op("STABLEHLO_PAD", net.input(floats(3, 5)), np.float32(0.5), options=options))
    check(net)
