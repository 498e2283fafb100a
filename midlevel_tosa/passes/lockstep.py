"""Runs narrow recurrences side by side, in one loop.

A GRU of 4 units fills half a vector, and each of its turns waits for the one before. A grouped, bidirectional layer has
four such loops in a row. Joined, they are one GRU of 16 units with a block-diagonal matrix, which waits only once.

A body slices its gates from one product. So each tensor is cut into *units* that no slice divides, which alternate:

    first   [r z n]
    second  [R Z N]       become      [r R z Z n N]

A slice of the joined tensor is then the join of the slices. The products with the sequences are hoisted first, so only
the state meets the matrix's zeros. If that is NaN or infinite in one loop, it becomes NaN in the others too.
"""

import math
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence

import numpy as np

from midlevel_tosa import regions
from midlevel_tosa.builder import Builder
from midlevel_tosa.ir import F32, Graph, Operation, Value
from midlevel_tosa.ops import Trait, has
from midlevel_tosa.ops.control import scan_parts
from midlevel_tosa.passes.hoisting import hoisted


def in_lockstep(b: Builder, graph: Graph, width: int, kinds: Mapping[Operation, Hashable]) -> dict[Value, Value]:
    """Joins scans of one kind, with carries of up to `width` elements. Gives what replaces the graph's results."""
    depths: dict[Value, int] = {}  # scans at one depth do not need each other
    alike = defaultdict[Hashable, list[tuple[Operation, Operation]]](list)
    for op in graph.ops:
        depth = max((depths.get(x, 0) for x in op.operands), default=0) + (op.name == "scan")
        depths |= dict.fromkeys(op.results, depth)
        if op.name == "scan" and 0 < 2 * _width(op) <= width and _signature(op):
            with b.at(op.location):
                scan = results[0].op if (results := hoisted(b, op, op.operands)) else op
            if scan and scan.name == "scan" and (signature := _signature(scan)):
                alike[depth, kinds.get(op), signature].append((op, scan))
    new: dict[Value, Value] = {}
    for pairs in alike.values():
        most = width // _width(pairs[0][0])
        for group in (pairs[start : start + most] for start in range(0, len(pairs) - 1, most)):
            with b.at(group[0][0].location):
                joined = _Joined([scan for _, scan in group]).results(b)
            for (op, _), results in zip(group, joined, strict=True):
                new.update(zip(op.results, results, strict=True))
    return new


def _width(scan: Operation) -> int:
    return max((x.type.size for x in scan_parts(scan, scan.operands)[0]), default=0)


def _signature(scan: Operation) -> Hashable:
    """Equal for scans that differ only in their constants and direction. None if its body is more than single rows."""
    (body,) = scan.regions
    values = [*body.arguments, *(result for op in body.ops for result in op.results)]
    varying = [x for x in values if x.constant is None]
    if scan_parts(scan, scan.operands)[2] or any(x.constant is not None for x in body.results):
        return None
    if not all(x.rank and x.dtype == F32 and 0 < x.type.size == x.shape[-1] for x in varying):
        return None
    if not all(map(_can_join, body.ops)):
        return None
    number = {value: i for i, value in enumerate(values)}
    ops = [(op.name, repr(op.attrs), *map(number.get, op.operands)) for op in body.ops if op.name != "const"]
    shape = scan.attrs["length"], scan.attrs["carries"], *(x.type for x in values)
    return shape, tuple(ops), tuple(map(number.get, body.results))


def _can_join(op: Operation) -> bool:
    if op.name == "linear":
        is_plain = all(x.constant is not None and x.dtype == F32 for x in op.operands[1:])
        return is_plain and not any(op.attrs.values())
    if has(op, Trait.POINTWISE):
        return all(x.constant is not None or x.shape == op.result.shape for x in op.operands)
    return op.name in ("const", "reshape", "concat") or (op.name == "slice" and op.attrs["stride"][-1] == 1)


class _Joined:
    def __init__(self, scans: Sequence[Operation]) -> None:
        self.scans, self.count, body = scans, len(scans), scans[0].regions[0]
        ops = [op for op in body.ops if op.name != "const"]
        rows = [*body.arguments, *(op.result for op in ops)]
        rows += [x for op in ops if op.name == "concat" for x in op.operands]
        starts = [op.attrs["start"][-1] for op in ops if op.name == "slice"]
        self.unit = math.gcd(*(x.type.size for x in rows), *starts)

    def results(self, b: Builder) -> list[list[Value]]:
        """Those of each scan."""
        first, carries = self.scans[0], self.scans[0].attrs["carries"]

        def forwards(scan: Operation, values: list[Value]) -> list[Value]:
            turned = [b.op("reverse", x, axis=0) if scan.attrs["reverse"] else x for x in values[carries:]]
            return values[:carries] + turned

        operands = [self.join(b, xs) for xs in zip(*(forwards(op, op.operands) for op in self.scans), strict=True)]
        results = regions.scan(b, operands[:carries], operands[carries:], self.body, first.attrs["length"])
        return [forwards(scan, [self.part(b, x, i) for x in results]) for i, scan in enumerate(self.scans)]

    def join(self, b: Builder, values: Sequence[Value]) -> Value:
        *rows, length = values[0].type.static_shape
        units = [b.reshape(x, (*rows, length // self.unit, self.unit)) for x in values]
        return b.reshape(b.concat(units, len(rows) + 1), (*rows, length * self.count))

    def part(self, b: Builder, x: Value, index: int) -> Value:
        rows = x.shape[:-1]
        units = b.reshape(x, (*rows, -1, self.count * self.unit))
        return b.reshape(b.slice(units, x.rank, index * self.unit, self.unit), (*rows, -1))

    def body(self, b: Builder, arguments: list[Value]) -> list[Value]:
        bodies = [scan.regions[0] for scan in self.scans]
        new = dict(zip(bodies[0].arguments, arguments, strict=True))
        for ops in zip(*([op for op in body.ops if op.name != "const"] for body in bodies), strict=True):
            op, attrs, operands = ops[0], dict(ops[0].attrs), []
            for index, alike in enumerate(zip(*(each.operands for each in ops), strict=True)):
                operands.append(new.get(alike[0]) or self.constant(b, op, index, alike))
            for key in {"slice": ("start", "size"), "reshape": ("shape",)}.get(op.name, ()):
                attrs[key] = (*attrs[key][:-1], attrs[key][-1] * self.count)
            new[op.result] = b.op(op.name, *operands, **attrs)
        return [new[x] for x in bodies[0].results]

    def constant(self, b: Builder, op: Operation, index: int, alike: Sequence[Value]) -> Value:
        arrays = [np.asarray(x.constant) for x in alike]
        if op.name == "linear" and index == 1:
            rows, columns = (length // self.unit for length in arrays[0].shape)
            matrix = np.zeros((rows, self.count, self.unit, columns, self.count, self.unit), F32)
            for i, array in enumerate(arrays):
                matrix[:, i, :, :, i] = array.reshape(rows, self.unit, columns, self.unit)
            return b.const(matrix.reshape(rows * self.count * self.unit, -1))
        if op.name != "concat":
            arrays = [np.broadcast_to(x, (*x.shape[:-1], op.result.type.size)) for x in arrays]
        return self.join(b, [b.const(array) for array in arrays])
