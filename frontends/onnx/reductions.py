"""ONNX operators that combine the elements along axes."""

import numpy as np

from frontends.layers import activations, indexing, numeric
from frontends.layers.tensors import axes_of, axis_of, fixed, reduce
from frontends.onnx.node import OnnxNode, lowers
from midlevel_tosa import limits
from midlevel_tosa.builder import Builder
from midlevel_tosa.dims import product
from midlevel_tosa.errors import require
from midlevel_tosa.ir import BOOL, F32, I64, DType, Value

_PLAIN = {"Sum": "reduce_sum", "Prod": "reduce_product", "Max": "reduce_max", "Min": "reduce_min"}
_LOGICAL = {"Max": "reduce_any", "Min": "reduce_all"}


def _neutral(kind: str, dtype: DType) -> float:
    """The result over no elements."""
    if dtype.kind in "iu":
        least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
        return {"Sum": 0, "Prod": 1, "Max": least, "Min": most}[kind]
    return {"Sum": 0, "Prod": 1, "Max": -np.inf if dtype == F32 else 0, "Min": np.inf}[kind]


def _reduced(b: Builder, kind: str, x: Value, axes: list[int]) -> Value:
    if kind in _PLAIN and any(x.shape[axis] == 0 for axis in axes):
        shape = [1 if axis in axes else dim for axis, dim in enumerate(x.shape)]
        return b.broadcast(b.const(_neutral(kind, x.dtype), x.dtype), shape)
    if kind in _PLAIN:
        return reduce(b, _LOGICAL.get(kind, _PLAIN[kind]) if x.dtype == BOOL else _PLAIN[kind], x, axes)
    if kind == "Mean" and x.dtype == F32:
        return reduce(b, "reduce_mean", x, axes)
    if kind == "Mean":
        count = b.const(product(x.shape[axis] for axis in axes), x.dtype)
        return b.pointwise("intdiv", _reduced(b, "Sum", x, axes), count)
    if kind in ("L1", "SumSquare"):
        return _reduced(b, "Sum", b.op("abs", x) if kind == "L1" else b.mul(x, x), axes)
    if kind == "L2":
        return b.op("sqrt", _reduced(b, "SumSquare", x, axes))
    if kind == "LogSum":
        return b.op("log", _reduced(b, "Sum", x, axes))
    peak = activations.clip(b, _reduced(b, "Max", x, axes), -3e38, 3e38)  # an infinite peak would give NaN
    return b.add(_reduced(b, "LogSum", b.op("exp", b.sub(x, peak)), axes), peak)


@lowers(*(f"Reduce{kind}" for kind in (*_PLAIN, "Mean", "L1", "L2", "SumSquare", "LogSum", "LogSumExp")))
def _reduce(b: Builder, node: OnnxNode) -> Value:
    x, default = node[0], [] if node.get("noop_with_empty_axes", 0) else range(node[0].rank)
    axes = sorted({axis_of(axis, x.rank) for axis in node.ints(1, "axes") or default})
    result = _reduced(b, node.kind.removeprefix("Reduce"), x, axes)
    kept = [dim for axis, dim in enumerate(x.shape) if axis not in axes]
    return result if node.get("keepdims", 1) else b.reshape(result, kept)


@lowers("GlobalAveragePool", "GlobalMaxPool")
def _global_pool(b: Builder, node: OnnxNode) -> Value:
    return _reduced(b, "Max" if node.kind == "GlobalMaxPool" else "Mean", node[0], list(range(2, node[0].rank)))


@lowers("LpNormalization")
def _unit_norm(b: Builder, node: OnnxNode) -> Value:
    norm = _reduced(b, f"L{node.one_of('p', 2, 1)}", node[0], [node.axis(-1)])
    return b.pointwise("select", b.pointwise("equal", norm, 0), 0, b.op("div", node[0], norm))


@lowers("ArgMax", "ArgMin")
def _position(b: Builder, node: OnnxNode) -> Value:
    x, axis = node[0], node.axis(0)
    if node.kind == "ArgMin":
        x = b.op("negate" if x.dtype == F32 else "bitwise_not", x)
    if node.get("select_last_index", 0):
        from_end = b.cast(b.op("argmax", b.op("reverse", x, axis=axis), axis=axis), I64)
        found = b.sub(b.const(x.shape[axis] - 1, I64), from_end)
    else:
        found = b.cast(b.op("argmax", x, axis=axis), I64)
    return b.unsqueeze(found, axis) if node.get("keepdims", 1) else found


@lowers("Softmax", "LogSoftmax", "Hardmax")
def _softmax(b: Builder, node: OnnxNode) -> Value:
    x, axis = node[0], node.axis(-1 if node.opset >= 13 else 1)
    if 0 in x.shape:
        return x
    if node.opset < 13:  # it then spans every axis from `axis` on
        x = b.reshape(x, (*x.shape[:axis], product(x.shape[axis:])))
    if node.kind == "Hardmax":
        depth = fixed(x.shape[axis], "the number of classes")
        result = indexing.one_hot(b, b.op("argmax", x, axis=axis), depth, axis, b.const(0, F32), b.const(1, F32))
    else:
        result = (activations.softmax if node.kind == "Softmax" else activations.log_softmax)(b, x, axis)
    return b.reshape(result, node[0].shape)


@lowers("CumSum", "CumProd")
def _running_sum(b: Builder, node: OnnxNode) -> Value:
    (axis,), exclusive = axes_of([node.scalar(1, "the axis")], node[0].rank), node.get("exclusive", 0)
    return numeric.running_sum(b, node[0], axis, exclusive, node.get("reverse", 0), node.kind == "CumProd")


@lowers("Det")
def _determinant(b: Builder, node: OnnxNode) -> Value:
    """Gaussian elimination, with the largest element of each column as its pivot."""
    require(node[0].rank >= 2 and node[0].shape[-1] == node[0].shape[-2] != 0, "it takes square matrices")
    size = fixed(node[0].shape[-1], "the matrix")
    x, result = b.reshape(node[0], (-1, size, size)), b.const(1, F32)
    for left in reversed(limits.unrolled(size)[1:]):
        best = b.reshape(b.op("argmax", b.op("abs", b.index(x, 2, 0)), axis=1), (-1, 1, 1))
        row, rest = b.op("gather", x, b.squeeze(best, 2)), b.slice(x, 1, 1, left)
        rest = b.op("select", b.pointwise("equal", best, np.arange(1, left + 1)[:, None]), b.slice(x, 1, 0, 1), rest)
        pivot = b.slice(row, 2, 0, 1)
        result = b.mul(result, b.op("select", b.pointwise("equal", best, 0), pivot, b.op("negate", pivot)))
        factors = b.op("div", b.slice(rest, 2, 0, 1), b.pointwise("select", b.pointwise("equal", pivot, 0), 1, pivot))
        x = b.sub(b.slice(rest, 2, 1, left), b.mul(factors, b.slice(row, 2, 1, left)))
    return b.reshape(b.mul(result, x), node[0].shape[:-2])
