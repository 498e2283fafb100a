"""Finds the linear recurrence behind a cumulative sum of scaled elements.

For training, h[t] = a[t] h[t - 1] + b[t] is written without a loop, as one of

    cumprod(a) * cumsum(b / cumprod(a))            exp(s + logcumsumexp(log b - s)), with s = cumsum(log a)

A stream cannot compute these as they stand. The scales over- or underflow within seconds, and an exported logcumsumexp
subtracts the maximum of the whole sequence. But one identity covers them all. For any g,

    cumsum(x * exp(g)) = exp(g) * h,    where h[t] = exp(g[t - 1] - g[t]) h[t - 1] + x[t]

and the exponent is small if g is itself a cumulative sum, a range, or constant along the axis. So each value that is
built from such a scale gets a `Form` beside its own operation. A cumulative sum moves the scales outside, and where
they have all cancelled, the form replaces the operation. If they never do, the model stays as it was written.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from midlevel_tosa import regions
from midlevel_tosa.builder import Builder
from midlevel_tosa.composer import Composer
from midlevel_tosa.dims import Length, Shape
from midlevel_tosa.ir import F32, Attrs, Graph, Operation, TensorType, Value
from midlevel_tosa.ops.pointwise import broadcast_shape
from midlevel_tosa.passes.compensation import compensated_add
from midlevel_tosa.passes.layout import unreshaped_to
from midlevel_tosa.passes.parallel.cumulative import NEUTRAL, cumulative, increments, left_padding, stride_of
from midlevel_tosa.passes.parallel.forms import Form, Term, factor_and_exponent, merged, scaled, term, value_of
from midlevel_tosa.rewrite import rebuild

# Stands for the logarithm of zero in a running maximum. Two infinities would have no difference.
_LOWEST = -1e30


def restore_recurrences(graph: Graph) -> Graph:
    if not any(map(cumulative, graph.ops)):
        return graph
    algebras: dict[Builder, _Algebra] = {}

    def rule(b: Builder, op: Operation, operands: list[Value]) -> list[Value]:
        return algebras.setdefault(b, _Algebra(b)).build(op.name, operands, op.attrs, op.regions)

    return rebuild(graph, rule)


class _Algebra(Composer):
    """Builds each operation as it is, and notes its result's form."""

    def __init__(self, b: Builder) -> None:
        self.b = b
        self.forms: dict[Value, Form] = {}
        self.addends: dict[Value, Sequence[Value]] = {}
        """For a sum of two values with different scales, one of which has yet to cancel."""

    def build(
        self, name: str, operands: Sequence[Value], attrs: Attrs | None = None, regions: Sequence[Graph] = ()
    ) -> list[Value]:
        results = self.b.build(name, operands, attrs, regions)
        if not results or (y := results[-1]).dtype != F32 or y.constant is not None or y in operands:
            return results
        if any(sum(isinstance(dim, Length) for dim in x.shape) > 1 for x in [*operands, y]):
            return results  # pairs of frames are attention's
        op = Operation(name, list(operands), attrs or {}, list(regions), results=results)
        if name == "scan":
            form = self._of_scan(y.op) if y.op else None
        elif better := self._distributed(op) or self._multiplied_out(op) or self._oscillator(op):
            return [better]
        else:
            form = self._derived(op) if any(x in self.forms for x in operands) else None
        if form and form.is_settled and name not in _MOVES:
            y = self.b.broadcast(value_of(self.b, form), y.shape)
            form = None if form.is_exponential else form  # the exponential of a logarithm may follow
        if form := form or self._as_scale(op):
            self.forms.setdefault(y, form)
        return [*results[:-1], y]

    def _as_scale(self, op: Operation) -> Form | None:
        """What starts a form, apart from a scan: a range, a maximum, and a padded or guarded scale."""
        y = op.results[-1]
        if op.name in ("reduce_max", "reduce_min") or (op.name in ("iota", "cast") and stride_of(y) is not None):
            return Form((term(y, is_scale=True),))
        if op.name in ("pad", "concat"):
            for combiner, neutral in NEUTRAL.items():
                if any(left_padding(y, i, neutral) and increments(self.b, y, i, combiner) for i in range(y.rank)):
                    return Form((term(y, is_scale=True, is_log=combiner == "mul"),), combiner == "mul")
        if op.name in ("clamp", "select", "maximum") and any(x.made_by("reduce_max") for x in op.operands):
            return Form((term(y, is_scale=True),))
        return None

    def _sum(self, x: Value) -> Form:
        form = self.forms.get(x)
        return form if form and not form.is_exponential and not form.is_settled else Form((term(x),))

    def _product(self, x: Value) -> Form:
        if (form := self.forms.get(x)) and form.is_exponential:
            return form
        if op := x.made_by("exp"):
            return Form((term(op.operands[0]),), True)
        return Form((term(x, is_log=True),), True)

    def _is_product(self, x: Value) -> bool:
        return x in self.forms and self.forms[x].is_exponential

    def _derived(self, op: Operation) -> Form | None:
        x, y = op.operands[0], op.operands[-1]
        if op.name in _MOVES:
            return self._moved(op, self.forms[x])
        if any(map(self._is_product, op.operands)):
            return self._of_products(op)
        if op.name != "exp" and all(self.forms[x].is_settled for x in op.operands if x in self.forms):
            return None
        match op.name:
            case "add" | "sub":
                return self._sum(x).joined(self._sum(y).weighted(1 if op.name == "add" else -1))
            case "negate":
                return self._sum(x).weighted(-1)
            case "mul" if _is_weight(x) or _is_weight(y):
                x, weight = (x, y.constant) if _is_weight(y) else (y, x.constant)
                assert weight is not None
                return self._sum(x).weighted(weight)
            case "div" if y.constant is not None and _is_weight(y) and y.constant.all():
                return self._sum(x).weighted(1 / y.constant)
            case "exp":
                return replace(self.forms[x], is_exponential=True)
            case "pow" if x.constant is not None and _is_weight(x) and (x.constant > 0).all():
                return replace(self._sum(y).weighted(np.log(x.constant)), is_exponential=True)
        return None

    def _of_products(self, op: Operation) -> Form | None:
        b, x, y = self.b, self._product(op.operands[0]), self._product(op.operands[-1])
        match op.name:
            case "mul" | "div":
                return x.joined(y.weighted(1 if op.name == "mul" else -1))
            case "reciprocal":
                return x.weighted(-1)
            case "log" if not any(item.is_log for item in x.scales):
                if sum(item.is_log for item in x.terms) < 2 and all(item.power in (1, -1) for item in x.rest):
                    return replace(x, is_exponential=False)
                # Two negative factors have a logarithm only together.
                return replace(_rescaled(x, *factor_and_exponent(b, x.rest)), is_exponential=False)
            case "add" | "sub" if x.scales and not merged([*x.scales, *y.weighted(-1).scales]):
                (m, e), (n, f) = (factor_and_exponent(b, form.rest) for form in (x, y))
                peak = b.pointwise("maximum", b.pointwise("maximum", e or 0, f or 0), _LOWEST) if e or f else None
                parts = (scaled(b, k, peak and b.sub(g or 0, peak)) for k, g in ((m, e), (n, f)))
                return _rescaled(x if x.is_recurrent else y, b.pointwise(op.name, *parts), peak)
            case "add" | "sub" if any(map(self._owes, op.operands)) and self.addends.keys().isdisjoint(op.operands):
                first, second = op.operands
                self.addends[op.result] = first, second if op.name == "add" else self.mul(second, -1)
            case "negate":
                return x.joined(self._product(b.with_rank(b.const(-1, F32), op.result.rank)))
            case "reduce_sum":
                axis, shape = op.attrs["axis"], op.operands[0].shape
                if all(item.value.shape[axis] == item.weight.shape[axis] == 1 for item in x.scales):
                    rest = b.broadcast(scaled(b, *factor_and_exponent(b, x.rest)), shape)
                    return _rescaled(x, b.op("reduce_sum", rest, axis=axis), None)
        return None

    def _moved(self, op: Operation, form: Form) -> Form | None:
        """A layout acts on each term."""
        b, attrs = self.b, op.attrs
        if op.name == "broadcast":
            return form

        def shape_after(shape: Shape) -> Shape | None:
            return unreshaped_to(shape, op.operands[0].shape, op.result.shape)

        def move(x: Value) -> Value:
            if op.name == "transpose":
                return b.transpose(x, attrs["perm"])
            if op.name == "reshape":
                return b.reshape(x, shape_after(x.shape) or ())
            start = [0 if dim == 1 else offset for dim, offset in zip(x.shape, attrs["start"], strict=True)]
            size = [1 if dim == 1 else count for dim, count in zip(x.shape, attrs["size"], strict=True)]
            return b.op("slice", x, start=start, size=size, stride=attrs["stride"])

        shapes = [x.shape for item in form.terms for x in (item.value, item.weight, item.peak) if x is not None]
        if op.name == "reshape" and None in map(shape_after, shapes):
            return None
        terms = []
        for item in form.terms:
            if (weight := move(b.const(item.weight, F32)).constant) is None:
                return None
            terms.append(item.mapped(move, weight))
        return replace(form, terms=tuple(terms))

    def _distributed(self, op: Operation) -> Value | None:
        """p * (h0 + cumsum(b / p)), where p cancels in one of the two products."""
        index = next((i for i, x in enumerate(op.operands) if x in self.addends), None)
        if index is None or op.name not in ("mul", "div", *_MOVES) or (op.name, index) == ("div", 1):
            return None
        total, others = op.operands[index], op.operands[:index] + op.operands[index + 1 :]
        if any(x in self.addends for x in others):
            return None
        parts = [x if others else self.broadcast(x, total.shape) for x in self.addends[total]]
        parts = [self.op(op.name, x, *others, **op.attrs) for x in parts]
        if not any(map(self._owes, parts)):
            return self.add(*parts)
        self.addends[op.result] = parts
        return None

    def _owes(self, x: Value) -> bool:
        return x in self.addends or (x in self.forms and any(item.is_owed for item in self.forms[x].terms))

    def _multiplied_out(self, op: Operation) -> Value | None:
        """An outer product into the sum, or a query's product with it, as in gated linear attention."""
        if op.name != "matmul" or not any(map(self._is_product, op.operands)):
            return None
        left, right = op.operands
        if left.shape[2] == 1:
            return self.mul(left, right)
        if 1 in op.result.shape[1:] and any(self._product(x).is_recurrent for x in op.operands):
            return self.squeeze(
                self.op("reduce_sum", self.mul(self.unsqueeze(left, 3), self.unsqueeze(right, 1)), axis=2), 2
            )
        return None

    def _oscillator(self, op: Operation) -> Value | None:
        """The sine of an endless cumulative sum, whose phase is kept within one turn so that it keeps its digits."""
        if op.name not in ("sin", "cos"):
            return None
        b, terms, wrapped = self.b, [], False
        for item in self._sum(op.operands[0]).terms:
            axis = next((axis for axis, dim in enumerate(item.value.shape) if isinstance(dim, Length)), None)
            if axis is not None and not item.is_log and (steps := increments(b, item.value, axis, exact=True)):
                turns = _fractions(b, b.mul(steps, item.weight.astype(float) / math.tau), axis)
                item, wrapped = term(b.mul(turns, math.tau)), True
            terms.append(item)
        return b.broadcast(b.op(op.name, value_of(b, Form(tuple(terms)))), op.result.shape) if wrapped else None

    def _of_scan(self, op: Operation) -> Form | None:
        if not (kind := cumulative(op)):
            return None
        x, is_product = op.operands[1], kind.combiner == "mul"
        if not is_product and self._is_product(x) and (form := self._summed(self.forms[x], x.shape, kind.is_exclusive)):
            return form
        return Form((term(op.results[1], is_scale=True, is_log=is_product),), is_product)

    def _summed(self, form: Form, shape: Shape, is_exclusive: bool) -> Form | None:
        """The cumulative sum of an exponential form along axis 0."""
        b, outside, inside, decays = self.b, list[Term](), list[Term](), list[Term]()
        for item in form.terms:
            combiner = "mul" if item.is_log else "add"
            steps = increments(b, item.value, 0, combiner) if item.is_scale and len(item.weight) == 1 else None
            if steps:
                decays.append(Term(steps, -item.weight, item.is_log))
            is_constant = item.is_scale and item.value.shape[0] == len(item.weight) == 1
            (outside if steps or is_constant else inside).append(item)
        if not outside or any(item.is_owed for item in inside):
            return None
        parts = *factor_and_exponent(b, decays), *factor_and_exponent(b, inside)
        _, plain = _recurrence(b, shape, parts, is_exclusive, is_guarded=False)
        peak, total = _recurrence(b, shape, parts, is_exclusive, is_guarded=True) if parts[3] else (None, plain)
        result = replace(term(total, is_log=True), peak=peak, plain=plain)
        return Form((*(replace(item, is_owed=True) for item in outside), result), True, True)


_MOVES = ("reshape", "transpose", "slice", "broadcast")


def _is_weight(x: Value) -> bool:
    return x.constant is not None and x.constant.dtype == F32 and bool(np.isfinite(x.constant).all())


def _rescaled(form: Form, factor: Value | None, exponent: Value | None) -> Form:
    """The form's scales, times factor * exp(exponent)."""
    rest = [term(x, is_log=is_log) for x, is_log in ((factor, True), (exponent, False)) if x]
    return replace(form, terms=(*form.scales, *rest))


def _fractions(b: Builder, x: Value, axis: int) -> Value:
    """The cumulative sum, less the nearest whole number."""

    def body(inner: Builder, values: list[Value]) -> list[Value]:
        total, excess = compensated_add(inner, *values)
        fraction = inner.sub(total, inner.op("floor", inner.add(total, 0.5)))
        return [fraction, excess, fraction]

    x = b.move_axis(x, axis, 0)
    return b.move_axis(regions.scan(b, [b.zeros(TensorType(F32, x.shape[1:]))] * 2, [x], body, x.shape[0])[2], 0, axis)


def _recurrence(
    b: Builder, shape: Shape, parts: Sequence[Value | None], is_exclusive: bool, is_guarded: bool
) -> tuple[Value | None, Value]:
    """h[t] = a exp(d) h[t - 1] + m exp(e), for the parts (a, d, m, e).

    If `is_guarded`, h is kept as total * exp(peak) with a running maximum, as an online softmax does. Gives both.
    """
    given = [x for x in parts if x]
    varying = list(dict.fromkeys(x for x in given if x.shape[0] != 1))
    carries = [b.zeros(TensorType(F32, shape[1:]))]
    if is_guarded:
        carries.append(b.broadcast(b.const(_LOWEST, F32), broadcast_shape([x.shape[1:] for x in parts[1::2] if x])))
    constants = {x: b.squeeze(x, 0) for x in given if x not in varying}

    def body(inner: Builder, values: list[Value]) -> list[Value]:
        elements = constants | dict(zip(varying, values[len(carries) :], strict=True))
        (a, d, m, e), total, peaks = (x and elements[x] for x in parts), values[0], []
        if is_guarded:
            assert e
            peaks = [inner.pointwise("maximum", inner.pointwise("maximum", inner.add(values[1], d or 0), e), _LOWEST)]
            # In this order, the rounding of the peak goes into the total and is not lost.
            d, e = inner.add(inner.sub(values[1], peaks[0]), d or 0), inner.sub(e, peaks[0])
        total, addend = inner.mul(total, a or 1), scaled(inner, m, e)
        new = inner.pointwise("decay_add", total, d, addend) if d else inner.add(total, addend)
        return [new, *peaks, scaled(inner, total, d) if is_exclusive else new, *peaks]

    total, *peak = regions.scan(b, carries, varying, body, shape[0])[len(carries) :]
    return peak[0] if peak else None, total
