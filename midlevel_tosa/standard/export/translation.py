"""From an expanded graph to a block: zero points, shapes and tables become operands, and types become TOSA's."""

from typing import Any

import numpy as np

from midlevel_tosa.errors import Refusal
from midlevel_tosa.ir import BOOL, F32, I8, I16, I32, I64, U8, Graph, Operation, Value
from midlevel_tosa.ops import Trait, definition, has
from midlevel_tosa.ops.contraction import ZERO_POINTS
from midlevel_tosa.standard.export.expander import inexpressible
from midlevel_tosa.standard.module import STORAGE, Block, Element, Operator, Tensor
from midlevel_tosa.standard.operators import DEFAULTS, OPERATORS

ELEMENTS = {
    BOOL: Element.BOOL,
    I8: Element.INT8,
    U8: Element.INT8,
    I16: Element.INT16,
    I32: Element.INT32,
    I64: Element.INT32,
    F32: Element.FP32,
}


def translate(graph: Graph) -> Block:
    return _Translation(graph).block


class _Translation:
    def __init__(self, graph: Graph) -> None:
        self._tensors = {value: _like(value) for value in graph.arguments}
        self._constants: dict[object, Tensor] = {}
        self.block = Block(list(self._tensors.values()))
        self._location = ""
        for op in graph.ops:
            self._location = str(op.location) if op.location else ""
            try:
                if op.name != "const":
                    self._operation(op)
            except Refusal as refusal:
                refusal.location = refusal.location or op.location
                raise
        for value in graph.results:
            tensor = self._tensor(value)
            # Each port has a tensor of its own, since a flatbuffer knows it only by its name.
            if tensor in self.block.inputs or tensor in self.block.outputs or tensor.data is not None:
                (tensor,) = self._add("identity", [tensor], [_like(value)])
            self.block.outputs.append(tensor)

    def _add(self, name: str, inputs: list[Tensor], outputs: list[Tensor], **attrs: Any) -> list[Tensor]:
        known = DEFAULTS | attrs
        chosen = {key: known[key] for key in OPERATORS[name].attrs}
        self.block.operators.append(Operator(name, inputs, outputs, chosen, location=self._location * bool(inputs)))
        return outputs

    def _constant(self, element: Element, contents: Any) -> Tensor:
        array = np.asarray(contents)
        data = array.astype(STORAGE[element])
        if element == Element.INT32 and not np.array_equal(data, array):
            raise inexpressible("an int64 constant that does not fit in 32 bits")
        key = element, data.shape, data.tobytes()
        if key not in self._constants:
            name = "const_shape" if element == Element.SHAPE else "const"
            (self._constants[key],) = self._add(name, [], [Tensor(element, data.shape, data=data)])
        return self._constants[key]

    def _shape(self, sizes: Any) -> Tensor:
        return self._constant(Element.SHAPE, np.ravel(sizes))

    def _tensor(self, value: Value) -> Tensor:
        if value.constant is not None:
            return self._constant(_like(value).element, value.constant)
        tensor = self._tensors[value]
        if tensor.element != Element.INT48:
            return tensor
        assert value.op
        if _largest_sum(value.op) >= 2**31:
            raise inexpressible("any use but a rescale of sums of int16 products that can pass 32 bits")
        return self._rescale(tensor, _like(value), np.array([1 << 14]), np.array([14]), {})

    def _rescale(self, x: Tensor, result: Tensor, multiplier: Any, shift: Any, attrs: dict[str, Any]) -> Tensor:
        scale32 = x.element != Element.INT48
        inputs = [
            x,
            self._constant(Element.INT32 if scale32 else Element.INT16, multiplier.ravel()),
            self._constant(Element.INT8, shift.ravel()),
            self._constant(x.element, [attrs.get("input_zp", 0)]),
            self._constant(result.element, [attrs.get("output_zp", 0)]),
        ]
        mode = "DOUBLE_ROUND" if attrs.get("double_round") else "SINGLE_ROUND"
        flags = {"scale32": scale32, "per_channel": shift.size > 1, "input_unsigned": False, "output_unsigned": False}
        return self._add("rescale", inputs, [result], rounding_mode=mode, **flags)[0]

    def _operation(self, op: Operation) -> None:
        if op.name not in (*OPERATORS, "fft"):
            raise inexpressible(f"the operator {op.name}")
        outputs = [_like(value) for value in op.results]
        self._tensors.update(zip(op.results, outputs, strict=True))
        if op.name == "rescale":
            x, multiplier, shift = op.operands
            source = self._tensors[x] if x in self._tensors else self._tensor(x)
            self._rescale(source, outputs[0], multiplier.constant, shift.constant, op.attrs)
        elif op.name == "fft":
            self._fft(op, outputs[0])
        elif op.name == "custom":
            if op.attrs["opencl"]:
                raise inexpressible("an OpenCL kernel")
            if I64 in (value.dtype for value in op.operands + op.results):
                raise inexpressible("a custom operator on int64")
            names = {"operator_name": op.attrs["function"], "domain_name": op.attrs["domain"]}
            inputs = [self._tensor(value) for value in op.operands]
            self._add("custom", inputs, outputs, implementation_attrs=op.attrs["attributes"], **names)
        elif has(op, Trait.CONTRACTION):
            self._contraction(op, outputs[0])
        else:
            inputs = [self._tensor(value) for value in op.operands]
            if op.name == "cast" and inputs[0].element == outputs[0].element:
                self._tensors[op.result] = inputs[0]
                return
            more, attrs = self._parameters(op, inputs[0].element) if inputs else ([], {})
            self._add(op.name, inputs + more, outputs, **(op.attrs | attrs))
            self.block.operators[-1].regions = [translate(region) for region in op.regions]

    def _fft(self, op: Operation, result: Tensor) -> None:
        """Each row is an image of height 1."""
        length = result.shape[-1]
        count = op.operands[0].type.size // length

        def rows(height: int) -> Tensor:
            return Tensor(Element.FP32, (count, height, length))

        parts = [self._add("reshape", [self._tensor(x), self._shape(rows(1).shape)], [rows(1)])[0] for x in op.operands]
        joined = self._add("concat", self._add("fft2d", parts, [rows(1), rows(1)], inverse=False), [rows(2)], axis=1)
        self._add("reshape", [*joined, self._shape(result.shape)], [result])

    def _contraction(self, op: Operation, result: Tensor) -> None:
        inputs = [self._tensor(value) for value in op.operands[:2]]
        if op.result.dtype == I64:
            result.element = Element.INT48
        for bias in op.operands[2:]:
            if bias.dtype == I64 and bias.constant is None:
                raise inexpressible("a 48-bit bias that is computed at run time")
            inputs.append(self._constant(Element.INT48, bias.constant) if bias.dtype == I64 else self._tensor(bias))
        zeros = [self._constant(x.element, [op.attrs[key]]) for x, key in zip(inputs[:2], ZERO_POINTS, strict=True)]
        self._add(op.name, inputs + zeros, [result], acc_type=result.element, **op.attrs)

    def _parameters(self, op: Operation, element: Element) -> tuple[list[Tensor], dict[str, Any]]:
        """The operands that are attributes in our IR, and the attributes that it lacks or names otherwise."""
        attrs = op.attrs
        match op.name:
            case "avg_pool2d" | "negate":
                accumulator = Element.FP32 if element == Element.FP32 else Element.INT32
                return [self._constant(element, [0])] * 2, {"acc_type": accumulator}
            case "clamp":
                return [], {"min_val": attrs["min"], "max_val": attrs["max"]}
            case "mul":
                return [self._constant(Element.INT8, [attrs["shift"]])], {}
            case "table":
                return [self._constant(element, attrs["table"])], {}
            case "pad":
                return [self._shape(attrs["padding"]), self._constant(element, [attrs["value"]])], {}
            case "reshape":
                return [self._shape(attrs["shape"])], {}
            case "slice":
                return [self._shape(attrs["start"]), self._shape(attrs["size"])], {}
            case "tile":
                return [self._shape(attrs["multiples"])], {}
            case "transpose":
                return [], {"perms": attrs["perm"]}
        return [], {}


def _like(value: Value) -> Tensor:
    if value.type.size == 0:
        raise inexpressible(f"the empty {value.type}")
    return Tensor(ELEMENTS[value.dtype], value.type.static_shape)


def _largest_sum(op: Operation) -> float:
    """A bound on the results of a contraction of int16."""
    _, weights, *bias = (value.constant for value in op.operands)
    if weights is None:
        return np.inf
    summed = tuple(axis for axis in range(weights.ndim) if axis not in definition(op).weight_channels)
    total = np.abs(weights.astype(I64) - op.attrs["weight_zp"]).sum(summed).max()
    return float(total) * 2**15 + sum(float(np.abs(b).max()) for b in bias if b is not None)
