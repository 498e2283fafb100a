"""Sparse weights in every layout. LiteRT's DENSIFY says what the stored bytes mean."""

import itertools
from pathlib import Path

import numpy as np
import pytest

from midlevel_tosa.errors import Refusal
from tests.frontends.onnx_support import floats
from tests.frontends.tflite_support import (
    Net,
    Options,
    assert_same,
    check,
    checked,
    interpret,
    litert,
    load,
    micro,
    schema,
)

VECTORS = {"Int32Vector": np.int32, "Uint16Vector": np.uint16, "Uint8Vector": np.uint8}


def pruned(shape, dtype=np.float32, seed=0):
    rng = np.random.default_rng(seed)
    values = rng.integers(-127, 128, shape) if dtype == np.int8 else rng.normal(size=shape)
    return (values * (rng.random(shape) < 0.3)).astype(dtype)


def sparse(net, array, formats, order=None, blocks=None, vector="Int32Vector", **description):
    """`formats` has D or S for each level, and `blocks` gives the block's size along some axes."""
    blocks, rank = blocks or {}, array.ndim
    order = list(order or range(len(formats)))
    cut = [n for axis, size in enumerate(array.shape) for n in (size // blocks.get(axis, 1), blocks.get(axis, 1))]
    inner = [2 * axis + 1 for axis in sorted(range(rank), key=lambda axis: axis not in blocks)]
    tree = array.reshape(cut).transpose([*range(0, 2 * rank, 2), *inner]).reshape([*cut[::2], *blocks.values()])
    nodes, levels = [tree.transpose(order)], []
    for letter in formats:
        level = schema.DimensionMetadataT(format=int(letter == "S"), denseSize=tree.shape[order[len(levels)]])
        kept = [[i for i, child in enumerate(node) if letter == "D" or child.any()] for node in nodes]
        if letter == "S":
            level.arraySegmentsType = level.arrayIndicesType = getattr(schema.SparseIndexVector, vector)
            level.arraySegments, level.arrayIndices = (
                getattr(schema, f"{vector}T")(np.array(values, VECTORS[vector]))
                for values in (np.cumsum([0, *map(len, kept)]), list(itertools.chain(*kept)))
            )
        nodes = [node[i] for node, children in zip(nodes, kept, strict=True) for i in children]
        levels.append(level)
    tensor = net.constant(np.array(nodes, array.dtype), shape=array.shape, **description)
    net.graph.tensors[-1].sparsity = schema.SparsityParametersT(order, list(blocks), levels)
    return tensor


LAYOUTS = [
    ((6, 15), "DS", None, None),
    ((6, 15), "SS", (1, 0), None),
    ((6, 15), "SD", None, None),
    ((6, 15), "DSD", None, {1: 5}),
    ((6, 15), "DSD", (1, 0, 2), {0: 2}),
    ((6, 15), "DSDD", None, {0: 2, 1: 3}),
    ((6, 15), "SSDD", (1, 0, 3, 2), {0: 2, 1: 3}),
    ((5, 3, 2, 6), "DDDS", None, None),
    ((5, 3, 2, 6), "SDSSD", (2, 0, 3, 1, 4), {3: 3}),
]


@pytest.mark.parametrize(("shape", "formats", "order", "blocks"), LAYOUTS)
@pytest.mark.parametrize(
    ("dtype", "vector"), [(np.float32, "Int32Vector"), (np.float16, "Uint16Vector"), (np.int8, "Uint8Vector")]
)
def test_densify(shape, formats, order, blocks, dtype, vector):
    net, array = Net(), pruned(shape, dtype)
    scale = {"scale": 0.25} if dtype == np.int8 else {}
    weights = net.op("DENSIFY", sparse(net, array, formats, order, blocks, vector, **scale))
    if dtype != np.float32:
        weights = net.op("DEQUANTIZE", weights, out=net.tensor(shape), version=3)
    net.output(net.op("MUL", net.input(np.ones(shape, np.float32)), weights, options=Options("Mul")))
    model = check(net)
    assert np.array_equal(interpret(model, [net.feeds])[0][0], array * scale.get("scale", 1))


def test_a_pruned_export():
    check(Path(__file__).parents[1] / "data/sparse_cnn.tflite", calls=[[floats(1, 16, 16, 1)]])


def layer(kind, store):
    """A dense layer whose weights `store` adds to the file."""
    net, integer = Net(), kind == "int8"
    array = pruned((5, 48), np.float32 if kind == "float" else np.int8)
    weights = store(net, array, **({} if kind == "float" else {"scale": np.linspace(0.01, 0.02, 5)}))
    x = net.input(pruned((3, 48), np.int8, 1), scale=0.05, zero_point=7) if integer else net.input(floats(3, 48))
    bias = net.constant(np.int32([900, -70, 5, 1, -2222]), scale=0.05 * weights.scale) if integer else floats(5)
    out = net.tensor((3, 5), np.int8, 0.4, -11) if integer else net.tensor((3, 5))
    net.output(net.op("FULLY_CONNECTED", x, weights, bias, out=out, options=Options("FullyConnected"), version=8))
    return net


def direct(net, array, **description):
    return sparse(net, array, "DSD", blocks={1: 16 if array.dtype == np.int8 else 4}, **description)


def densified(net, array, **description):
    return net.op("DENSIFY", sparse(net, array, "DS", **description))


def test_litert_reads_sparse_float_weights_itself():
    check(layer("float", direct))


@pytest.mark.parametrize("store", [direct, densified])
@pytest.mark.parametrize(("kind", "runtime"), [("float", litert), ("int8", micro)])
def test_a_sparse_layer_is_the_dense_one(store, kind, runtime):
    net, dense = layer(kind, store), layer(kind, Net.constant)
    assert_same(interpret(load(net), [net.feeds]), runtime(dense.content(), [net.feeds]))


@pytest.mark.parametrize("store", [direct, densified])
@pytest.mark.parametrize(("kind", "runtime"), [("hybrid", "LiteRT"), ("int8", "tflite-micro")])
def test_check_gives_the_reference_dense_weights(store, kind, runtime):
    result = checked(layer(kind, store))
    assert result.passed and result.reference.startswith(runtime)
    assert all(comparison.bound is None for comparison in result.comparisons)


def test_weights_that_are_all_zeros_store_nothing():
    net = layer("float", lambda net, array: densified(net, 0 * array))
    assert_same(interpret(load(net), [net.feeds]), [[np.tile(floats(5), (3, 1))]])
    assert checked(net).passed


def put(vector, index, value):
    vector.values[index] = value


DAMAGE = {
    "index too large": lambda s, t: put(s.dimMetadata[1].arrayIndices, 0, 12),
    "negative index": lambda s, t: put(s.dimMetadata[1].arrayIndices, 0, -1),
    "repeated index": lambda s, t: put(s.dimMetadata[1].arrayIndices, slice(2), 0),
    "segments fall": lambda s, t: put(s.dimMetadata[1].arraySegments, 1, 2**31 - 1),
    "segments overrun": lambda s, t: put(s.dimMetadata[1].arraySegments, -1, 2**31 - 1),
    "no indices": lambda s, t: setattr(s.dimMetadata[1], "arrayIndices", None),
    "a level is missing": lambda s, t: s.dimMetadata.pop(),
    "an axis twice": lambda s, t: setattr(s, "traversalOrder", [0, 0, 2]),
    "no such axis": lambda s, t: setattr(s, "blockMap", [2]),
    "huge level": lambda s, t: setattr(s.dimMetadata[0], "denseSize", 2**31 - 1),
    "empty block": lambda s, t: setattr(s.dimMetadata[2], "denseSize", 0),
    "too few values": lambda s, t: setattr(t, "buffer", 0),
    "huge shape": lambda s, t: setattr(t, "shape", [5, 2**26]),
}


@pytest.mark.parametrize("name", DAMAGE)
def test_a_damaged_layout_is_refused(name):
    net = layer("float", direct)
    DAMAGE[name](net.graph.tensors[0].sparsity, net.graph.tensors[0])
    with pytest.raises(Refusal, match="over the limit" if name == "huge shape" else "damaged"):
        load(net)
