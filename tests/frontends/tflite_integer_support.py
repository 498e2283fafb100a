"""Random quantized tensors for one-operator models."""

import numpy as np

from tests.frontends.tflite_support import litert, micro

I8, U8, I16 = np.int8, np.uint8, np.int16
ACTIVATIONS = ["NONE", "RELU", "RELU6", "RELU_N1_TO_1"]


def runtime_for(dtype):
    """TFLite Micro has no uint8 arithmetic."""
    return litert if dtype == U8 else micro


def integers(rng, shape, dtype):
    """Over the whole range, with its ends more often than chance would have them."""
    info = np.iinfo(dtype)
    values = rng.integers(info.min, info.max + 1, shape)
    ends = rng.choice([info.min, info.max], shape)
    return np.where(rng.random(shape) < 0.05, ends, values).astype(dtype)


def every(dtype):
    info = np.iinfo(dtype)
    return np.arange(info.min, info.max + 1).astype(dtype)


def quantization(rng, dtype, span=8.0, ties=False):
    """Covers a real range of about `span`. With `ties` the scale is a power of two, so that many results are halves."""
    info = np.iinfo(dtype)
    scale = span / 2**info.bits * rng.uniform(0.5, 2)
    zero_point = 0 if dtype == I16 else int(rng.integers(info.min + 60, info.max - 60))
    return {"scale": 2.0 ** round(np.log2(scale)) if ties else float(np.float32(scale)), "zero_point": zero_point}


def random_input(net, rng, shape, dtype, span=8.0, ties=False):
    return net.input(integers(rng, shape, dtype), **quantization(rng, dtype, span, ties))


def emit(net, kind, operands, shape, dtype, described, options=None):
    """Adds an operator whose result is an output of the model."""
    net.output(net.op(kind, *operands, out=net.tensor(shape, dtype, **described), options=options))


def assert_all_integer(model):
    assert all(value.dtype.kind != "f" for op in model.graph.walk() for value in op.results)
