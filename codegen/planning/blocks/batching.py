"""Rewrites the operations of one tick for all the rows of a block at once.

A value of shape [n, ...] has one of two forms. *Stacked*, it is [rows, n, ...]. *Merged*, it is [rows * n, ...], which
suits any operator that treats the elements of axis 0 each on their own: a convolution gets a larger batch. A pointwise
operation takes the form that its operands have, so that it still fuses with what makes them.

The operations are legalized ones, so they are written down as they are, and not through the builder.
"""

from collections.abc import Callable, Set
from dataclasses import replace

from midlevel_tosa.dims import Shape
from midlevel_tosa.ir import Attrs, Graph, Operation, Value
from midlevel_tosa.ops import Trait, definition, has
from midlevel_tosa.ops.control import scan_parts


def can_batch(op: Operation, fixed: Set[Value]) -> bool:
    """`fixed` are the values that are the same in every row."""
    if op.name == "scan":
        (body,) = op.regions
        constants = {inner.result for inner in body.ops if inner.name == "const"}
        rest = [inner for inner in body.ops if inner.name != "const"]
        return all(not constants.issuperset(inner.operands) and can_batch(inner, constants) for inner in rest)
    return has(op, Trait.VIEW) or _can_merge(op, fixed) or _stacked_attrs(op, fixed, 1) is not None


def _can_merge(op: Operation, fixed: Set[Value]) -> bool:
    if has(op, Trait.VIEW) or len(op.results) != 1 or not op.result.rank:
        return False
    for index, x in enumerate(op.operands):
        follows = x.rank and definition(op).axis(op, index, 0) == 0
        if x in fixed and follows and not (has(op, Trait.POINTWISE) and x.shape[0] == 1):
            return False
        if x not in fixed and not (follows and x.shape[0] == op.result.shape[0]):
            return False
    return True


def _stacked_attrs(op: Operation, fixed: Set[Value], rows: int) -> Attrs | None:
    """The attributes for operands with one more axis in front, if the operator can take those."""
    attrs = op.attrs
    match op.name:
        case "reshape" | "broadcast":
            return {"shape": (rows, *attrs["shape"])}
        case "transpose":
            return {"perm": (0, *(axis + 1 for axis in attrs["perm"]))}
        case "slice":
            return {"start": (0, *attrs["start"]), "size": (rows, *attrs["size"]), "stride": (1, *attrs["stride"])}
        case "linear" | "sparse_linear" | "top_k" if fixed >= set(op.operands[1:]):
            return attrs
        case "take" | "dynamic_slice" if op.operands[1] in fixed:
            return attrs | {"axis": attrs["axis"] + 1}
        case "take" if op.operands[0] in fixed and attrs["axis"] == 0:
            return attrs
    if op.name in ("concat", "reverse", "argmax") or has(op, Trait.REDUCTION):
        return attrs | {"axis": attrs["axis"] + 1}
    return attrs if op.name == "fft" or has(op, Trait.POINTWISE) else None


class Batch:
    """Makes `graph` of a tick's operations. For each value that they read and do not make, `bring` gives the stacked
    form, or for a fixed one, itself."""

    def __init__(self, rows: int, fixed: Set[Value], bring: Callable[[Value], Value]) -> None:
        self.rows, self.fixed, self.bring = rows, fixed, bring
        self.graph = Graph()
        self._stacked: dict[Value, Value] = {}
        self._merged: dict[Value, Value] = {}
        self._born_merged: set[Value] = set()
        self._constants: dict[Value, Value] = {}

    def add(self, op: Operation) -> None:
        attrs = _stacked_attrs(op, self.fixed, self.rows)
        if op.name == "scan":
            self._scan(op)
        elif _can_merge(op, self.fixed) and (
            attrs is None or op.result.shape[0] == 1 or self._born_merged.intersection(op.operands)
        ):
            operands = [self._plain(x) if x in self.fixed else self.merged(x) for x in op.operands]
            self._merged[op.result] = self._like(op, operands, op.attrs, self._merged_shape(op.result))
            self._born_merged.add(op.result)
        else:
            assert attrs is not None
            operands = [self._operand(op, x) for x in op.operands]
            self._stacked[op.result] = self._like(op, operands, attrs, (self.rows, *op.result.shape))

    def stacked(self, x: Value) -> Value:
        if x not in self._stacked:
            shape = (self.rows, *x.shape)
            if x in self._merged:
                self._stacked[x] = self._view("reshape", self._merged[x], shape)
            elif x in self.fixed:
                self._stacked[x] = self._view("broadcast", self._view("reshape", self._plain(x), (1, *x.shape)), shape)
            elif x.op and has(x.op, Trait.VIEW):
                self.add(x.op)
            else:
                self._stacked[x] = self.bring(x)
        return self._stacked[x]

    def merged(self, x: Value) -> Value:
        if x not in self._merged:
            self._merged[x] = self._view("reshape", self.stacked(x), self._merged_shape(x))
        return self._merged[x]

    def _merged_shape(self, x: Value) -> Shape:
        return (self.rows * x.type.static_shape[0], *x.shape[1:])

    def _operand(self, op: Operation, x: Value) -> Value:
        if x not in self.fixed or op.name in ("concat", "fft"):
            return self.stacked(x)
        return self._view("reshape", self._plain(x), (1, *x.shape)) if has(op, Trait.POINTWISE) else self._plain(x)

    def _plain(self, x: Value) -> Value:
        if x not in self._constants:
            is_constant = x.op and x.constant is not None
            self._constants[x] = self._like(x.op, [], x.op.attrs, x.shape) if x.op and is_constant else self.bring(x)
        return self._constants[x]

    def _view(self, name: str, x: Value, shape: Shape) -> Value:
        if name == "reshape" and x.op and x.constant is not None:  # kernels look at their constants
            return self._like(x.op, [], x.op.attrs | {"value": x.constant.reshape(shape)}, shape)  # type: ignore[arg-type]
        return self._like(Operation(name, [], results=[x]), [x], {"shape": shape}, shape)

    def _swapped(self, x: Value) -> Value:
        """Its first two axes change places."""
        first, second, *rest = x.shape
        perm = (1, 0, *range(2, x.rank))
        return self._like(Operation("transpose", [], results=[x]), [x], {"perm": perm}, (second, first, *rest))

    def _like(self, op: Operation, operands: list[Value], attrs: Attrs, shape: Shape) -> Value:
        new = replace(op, operands=operands, attrs=attrs)
        new.results = [Value(replace(op.result.type, shape=shape), new, op.result.name)]
        self.graph.ops.append(new)
        return new.result

    def _scan(self, op: Operation) -> None:
        """One along another axis, such as frequency: each of its turns takes all the rows."""
        (body,), count = op.regions, op.attrs["carries"]
        arguments = {x: Value(replace(x.type, shape=(self.rows, *x.shape)), name=x.name) for x in body.arguments}
        inner = Batch(self.rows, {x.result for x in body.ops if x.name == "const"}, arguments.__getitem__)
        for item in body.ops:
            if item.name != "const" and not has(item, Trait.VIEW):
                inner.add(item)
        inner.graph.arguments, inner.graph.results = [*arguments.values()], [*map(inner.stacked, body.results)]
        carries, sequences, captures = scan_parts(op, [*map(self.stacked, op.operands)])
        new = replace(op, operands=[*carries, *map(self._swapped, sequences), *captures], regions=[inner.graph])
        new.results = [Value(type, new) for type in definition(new).infer(new)]
        self.graph.ops.append(new)
        results = [*new.results[:count], *map(self._swapped, new.results[count:])]
        self._stacked.update(zip(op.results, results, strict=True))
