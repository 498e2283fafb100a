"""Element-wise functions of one quantized tensor, which a table can stand for."""

from dataclasses import dataclass

from frontends.onnx.tracking import TrackingBuilder
from frontends.quantized.scaling import Quantized
from midlevel_tosa.ir import F32, Array, Operation, Value
from midlevel_tosa.ops import Trait, has
from midlevel_tosa.quantization.functions import evaluated

_LONGEST = 64


@dataclass(frozen=True)
class Formula:
    """`ops` are in order. They read only each other, single numbers and the dequantized `source`."""

    source: Quantized
    ops: list[Operation]

    def at(self, q: Array) -> Array:
        """The float32 results for these values of the source."""
        return evaluated(self.ops, (q.astype(F32) - self.source.zero_point) * F32.type(self.source.scale))


def formula_of(b: TrackingBuilder, result: Value) -> Formula | None:
    sources, ops = set[Quantized](), list[Operation]()

    def follows(x: Value, depth: int) -> bool:
        if x.constant is not None:
            return bool(x.constant.size == 1 and x.constant.dtype != object)
        if x.dtype == F32 and (source := b.facts.stored.get(x)):
            sources.add(source)
            return len(sources) == 1
        if x.op in ops:
            return True
        if not x.op or not has(x.op, Trait.POINTWISE) or depth + len(ops) > _LONGEST:
            return False
        if found := all(follows(operand, depth + 1) for operand in x.op.operands):
            ops.append(x.op)
        return found

    return Formula(sources.pop(), ops) if follows(result, 0) and sources and ops else None
