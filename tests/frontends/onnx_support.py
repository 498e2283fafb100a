"""Builds small ONNX models, and compares what we make of them with onnxruntime."""

import zlib

import numpy as np
import onnx
import onnx.parser
import onnxruntime
from onnx import helper, numpy_helper

import converter
import frontends
from converter.validation.references.onnx_saturation import without_saturation
from frontends.options import ImportOptions
from midlevel_tosa import interpreter, rewrite, verifier

COMPILED_SHARE = 6  # one operator test in this many also runs as machine code


def floats(*shape, seed=0, scale=1.0):
    return np.asarray(np.random.default_rng([seed, *shape]).standard_normal(shape) * scale, np.float32)


def ints(*values):
    return np.array(values, np.int64)


class Input:
    """An operand that arrives at run time. A bare array is a constant. `time` is the axis to declare unbounded."""

    def __init__(self, array, time=None):
        self.array = np.asarray(array)
        self.shape = ["T" if axis == time else dim for axis, dim in enumerate(self.array.shape)]


def data(*shape, seed=0, time=None):
    return Input(floats(*shape, seed=seed), time)


def single(kind, operands, opset=20, outputs=1, domain="", **attributes):
    """A model of one node, and the arrays to feed it. None stands for an optional input that is left out."""
    names = ["" if operand is None else f"in{i}" for i, operand in enumerate(operands)]
    fed = {name: x for name, x in zip(names, operands, strict=True) if isinstance(x, Input)}
    results = [f"out{i}" for i in range(outputs)]
    graph = helper.make_graph(
        [helper.make_node(kind, names, results, "the_layer", domain=domain, **attributes)],
        "test",
        [
            helper.make_tensor_value_info(n, helper.np_dtype_to_tensor_dtype(x.array.dtype), x.shape)
            for n, x in fed.items()
        ],
        [helper.make_empty_tensor_value_info(name) for name in results],
        [numpy_helper.from_array(np.asarray(x), n) for n, x in zip(names, operands, strict=True) if n and n not in fed],
    )
    opsets = [helper.make_opsetid("", opset), *([helper.make_opsetid(domain, 1)] if domain else [])]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=10)
    return model, {name: x.array for name, x in fed.items()}


def parse(text, opset=18, **weights):
    """A model from ONNX's text syntax."""
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}, "local": 1]>\n{text}')
    model.graph.initializer.extend(numpy_helper.from_array(np.asarray(x), name) for name, x in weights.items())
    return model


def reference(source, feeds):
    options = onnxruntime.SessionOptions()
    # The optimiser trusts shape annotations, and exporters leave stale ones.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    model = source if isinstance(source, onnx.ModelProto) else onnx.load(source)
    content = without_saturation(model).SerializeToString()
    return onnxruntime.InferenceSession(content, options).run(None, feeds)


def execute(model, arrays):
    """Runs the imported model in the interpreter."""
    lengths = [
        size
        for argument, array in zip(model.graph.arguments, arrays, strict=True)
        for dim, size in zip(argument.shape, array.shape, strict=True)
        if not isinstance(dim, int)
    ]
    return interpreter.run(rewrite.with_length(model.graph, lengths[0]) if lengths else model.graph, arrays)


def compiled(source, feeds):
    """The results of the generated code, for the shapes of `feeds`."""
    shapes = {name: array.shape for name, array in feeds.items()}
    loaded = converter.convert(source, input_shape=shapes, verify_ir=True).load()
    return loaded.step(*(feeds[port.port.name] for port in loaded.inputs))


def compare(results, expected, steps=0):
    """Integers may be `steps` apart."""
    for result, wanted in zip(results, expected, strict=True):
        assert (result.dtype, result.shape) == (wanted.dtype, wanted.shape)
        if wanted.dtype.kind == "f":
            peak = np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
            np.testing.assert_allclose(result, wanted, rtol=0, atol=5e-5 * peak)
        elif steps:
            np.testing.assert_allclose(result.astype(int), wanted.astype(int), rtol=0, atol=steps)
        else:
            np.testing.assert_array_equal(result, wanted)


def check(source, feeds, expected=None, steps=0, jit=False, **options):
    """Asserts that the imported model gives what onnxruntime does, and returns it."""
    model = frontends.load(source, ImportOptions(**{"streaming": True} | options))
    verifier.verify(model.graph)
    expected = expected or reference(source, feeds)
    compare(execute(model, [feeds[port.name] for port in model.inputs]), expected, steps)
    if jit:
        compare(compiled(source, feeds), expected, steps)
    return model


def check_operator(kind, *operands, **attributes):
    source, feeds = single(kind, operands, **attributes)
    drawn = zlib.crc32(source.SerializeToString()) % COMPILED_SHARE == 0
    return check(source, feeds, jit=drawn and bool(feeds) and all(array.size for array in feeds.values()))


def operations(model, name):
    return [op for op in model.graph.walk() if op.name == name]
