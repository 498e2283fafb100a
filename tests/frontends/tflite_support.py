"""Builds small .tflite files, and compares what we make of them with LiteRT or TFLite Micro.

net = Net()
x = net.input(floats(2, 3))
net.output(net.op("ADD", x, floats(3), options=Options("Add", fused_activation_function="RELU")))
check(net)
"""

import re
import tempfile
from dataclasses import dataclass
from pathlib import Path

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

import frontends
from frontends.options import ImportOptions
from midlevel_tosa import verifier
from tests.frontends.onnx_support import execute

_ENUMS = {
    "fused_activation_function": schema.ActivationFunctionType,
    "padding": schema.Padding,
    "mode": schema.MirrorPadMode,
}


def i32(*values):
    return np.array(values, np.int32)


def type_code(dtype):
    return getattr(schema.TensorType, (dtype if isinstance(dtype, str) else np.dtype(dtype).name).upper())


class Options:
    """The table `<name>Options`. Fields go by their names in the schema, and enumerations by their members'."""

    def __init__(self, name, /, **fields):
        self.union = "" if hasattr(schema.BuiltinOptions, f"{name}Options") else "2"
        self.code = getattr(getattr(schema, f"BuiltinOptions{self.union}"), f"{name}Options")
        self.table = getattr(schema, f"{name}OptionsT")()
        for key, value in fields.items():
            attribute = re.sub(r"_(.)", lambda match: match[1].upper(), key)
            assert hasattr(self.table, attribute), key
            setattr(self.table, attribute, getattr(_ENUMS[key], value) if key in _ENUMS else value)


@dataclass(frozen=True)
class Tensor:
    index: int
    shape: tuple
    dtype: object
    scale: object = None
    zero_point: object = 0


class Net:
    """One subgraph. `Net(parent)` adds another to the same file."""

    def __init__(self, parent=None):
        self.model = parent.model if parent else schema.ModelT()
        if not parent:
            self.model.version, self.model.buffers = 3, [schema.BufferT()]
            self.model.subgraphs, self.model.operatorCodes = [], []
        self.graph, self.index, self.feeds = schema.SubGraphT(), len(self.model.subgraphs), []
        self.graph.tensors, self.graph.operators, self.graph.inputs, self.graph.outputs = [], [], [], []
        self.model.subgraphs.append(self.graph)

    def tensor(self, shape=(), dtype=np.float32, scale=None, zero_point=0, axis=0, variable=False, free=()):
        """A tensor without contents. `scale` may be one for each channel along `axis`. `free` lists free axes."""
        tensor, index = schema.TensorT(), len(self.graph.tensors)
        tensor.name, tensor.shape, tensor.type = f"t{index}", list(shape), type_code(dtype)
        tensor.isVariable, tensor.hasRank = variable, True
        if free:
            tensor.shapeSignature = [-1 if i in free else dim for i, dim in enumerate(shape)]
        if scale is not None:
            tensor.quantization = quantization = schema.QuantizationParametersT()
            quantization.scale, quantization.quantizedDimension = np.ravel(scale).tolist(), axis
            quantization.zeroPoint = np.broadcast_to(zero_point, np.size(scale)).tolist()
        self.graph.tensors.append(tensor)
        return Tensor(index, tuple(shape), dtype, scale, zero_point)

    def input(self, array, **description):
        """An input, with the array to feed it."""
        array = np.asarray(array)
        tensor = self.tensor(array.shape, array.dtype, **description)
        self.graph.inputs.append(tensor.index)
        self.feeds.append(array)
        return tensor

    def constant(self, array, **description):
        array = np.asarray(array)
        tensor = self.tensor(**{"shape": array.shape, "dtype": array.dtype} | description)
        self.graph.tensors[-1].buffer = len(self.model.buffers)
        self.model.buffers.append(schema.BufferT())
        self.model.buffers[-1].data = np.frombuffer(array.tobytes(), np.uint8)
        return tensor

    def like(self, x, shape=None):
        """A new tensor with the type and quantization of `x`."""
        return self.tensor(x.shape if shape is None else shape, x.dtype, x.scale, x.zero_point)

    def op(self, kind, *operands, out=None, options=None, intermediates=(), version=1):
        """Operands are tensors, arrays (constants) or None. Returns `out`, a tensor or a list of them.

        By default it is like the first operand. LiteRT works out the true shape, but TFLite Micro trusts it.
        """
        operands = [x if x is None or isinstance(x, Tensor) else self.constant(x) for x in operands]
        out = self.like(operands[0]) if out is None else out
        code, op = schema.OperatorCodeT(), schema.OperatorT()
        code.builtinCode, code.version = getattr(schema.BuiltinOperator, kind, schema.BuiltinOperator.CUSTOM), version
        code.deprecatedBuiltinCode = min(code.builtinCode, 127)
        code.customCode = None if hasattr(schema.BuiltinOperator, kind) else kind
        op.opcodeIndex, op.inputs = len(self.model.operatorCodes), [-1 if x is None else x.index for x in operands]
        op.outputs = [x.index for x in ([out] if isinstance(out, Tensor) else out)]
        op.intermediates = [x.index for x in intermediates] or None
        if options:
            setattr(op, f"builtinOptions{options.union}Type", options.code)
            setattr(op, f"builtinOptions{options.union}", options.table)
        self.model.operatorCodes.append(code)
        self.graph.operators.append(op)
        return out

    def output(self, *tensors):
        self.graph.outputs += [x.index for x in tensors]

    def sign(self, name, inputs=None, outputs=None):
        """Makes this subgraph a signature. `inputs` and `outputs` map its names to tensors."""
        entry = schema.SignatureDefT(signatureKey=name, subgraphIndex=self.index)
        entry.inputs, entry.outputs = (
            [schema.TensorMapT(key, x.index) for key, x in (side or {}).items()] for side in (inputs, outputs)
        )
        self.model.signatureDefs = [*(self.model.signatureDefs or ()), entry]

    def content(self):
        builder = flatbuffers.Builder(1024)
        builder.Finish(self.model.Pack(builder), b"TFL3")
        return bytes(builder.Output())


def litert(content, calls):
    """The outputs of each call, from LiteRT's reference kernels. State lasts from one call to the next."""
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    runtime = Interpreter(model_content=content, experimental_op_resolver_type=OpResolverType.BUILTIN_REF)
    ports, results = runtime.get_input_details(), []
    for port, array in zip(ports, calls[0], strict=True):
        if tuple(port["shape"]) != array.shape:
            runtime.resize_tensor_input(port["index"], array.shape)
    runtime.allocate_tensors()
    for feeds in calls:
        for port, array in zip(ports, feeds, strict=True):
            runtime.set_tensor(port["index"], array)
        runtime.invoke()
        results.append([runtime.get_tensor(port["index"]) for port in runtime.get_output_details()])
    return results


def micro(content, calls):
    """The outputs of each call, from TFLite Micro."""
    from tflite_micro.python.tflite_micro.runtime import Interpreter

    runtime, results = Interpreter.from_bytes(content, arena_size=1 << 23), []
    count = schema.Model.GetRootAs(content).Subgraphs(0).OutputsLength()
    for feeds in calls:
        for i, array in enumerate(feeds):
            runtime.set_input(array, i)
        runtime.invoke()
        results.append([np.array(runtime.get_output(i)) for i in range(count)])
    return results


def content_of(source):
    return source.content() if isinstance(source, Net) else source if isinstance(source, bytes) else source.read_bytes()


def _with_file(source, function):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.tflite")
        path.write_bytes(content_of(source))
        return function(path)


def load(source, **options):
    """Imports a Net, a path or a file's bytes."""
    model = _with_file(source, lambda path: frontends.load(path, ImportOptions(**options)))
    verifier.verify(model.graph)
    return model


def interpret(model, calls):
    state, results = [variable.initial for variable in model.variables], []
    for feeds in calls:
        values = execute(model, [*feeds, *state])
        results.append(values[: len(model.outputs)])
        state = values[len(model.outputs) :]
    return results


def run_compiled(source, calls, **options):
    import converter

    loaded = _with_file(source, lambda path: converter.convert(path, **options)).load()
    return [_listed(loaded.step(*feeds)) for feeds in calls]


def checked(source, frames=5, emit="llvm", **options):
    """What `tosa-convert check` finds."""
    import converter

    return _with_file(
        source, lambda path: converter.check(converter.convert(path, emit=emit, **options), frames=frames)
    )


def _listed(outputs):
    return [np.array(x) for x in (outputs.values() if isinstance(outputs, dict) else outputs)]


def assert_same(results, expected):
    """Integers must be equal, and floats within 5e-5 of the output's peak."""
    for call, (ours, theirs) in enumerate(zip(results, expected, strict=True)):
        for i, (result, wanted) in enumerate(zip(ours, theirs, strict=True)):
            where = f"output {i} of call {call}"
            assert (result.dtype, result.shape) == (wanted.dtype, wanted.shape), where
            if wanted.dtype.kind == "f":
                peak = np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
                np.testing.assert_allclose(result, wanted, rtol=0, atol=5e-5 * peak, err_msg=where)
            else:
                np.testing.assert_array_equal(result, wanted, err_msg=where)


def check(source, runtime=litert, calls=None, compiled=False, **options):
    """Asserts that the imported model gives what `runtime` does, and returns it.

    `calls` holds the inputs of each call; by default there is one, with the Net's arrays.
    """
    calls = calls or [source.feeds]
    content = content_of(source)
    expected, model = runtime(content, calls), load(content, **options)
    assert_same(interpret(model, calls), expected)
    if compiled:
        assert_same(run_compiled(content, calls), expected)
    return model
