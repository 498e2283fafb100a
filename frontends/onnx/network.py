"""ONNX's dense and convolution layers."""

from collections.abc import Sequence

from frontends.layers import convolution
from frontends.layers.convolution import Geometry, channels_first, channels_last
from frontends.layers.matmul import dense, einsum, matmul
from frontends.layers.tensors import fixed
from frontends.onnx.node import OnnxNode, lowers
from midlevel_tosa.builder import Builder
from midlevel_tosa.dims import Dim
from midlevel_tosa.errors import require
from midlevel_tosa.ir import Value


@lowers("MatMul")
def _matmul(b: Builder, node: OnnxNode) -> Value:
    return b.cast(matmul(b, node[0], node[1]), node[0].dtype)


@lowers("Einsum")
def _einsum(b: Builder, node: OnnxNode) -> Value:
    return b.cast(einsum(b, node.need("equation"), node.operands), node[0].dtype)


@lowers("Gemm")
def _gemm(b: Builder, node: OnnxNode) -> Value:
    x = node[0]
    require(node[1].rank == 2 and (x.rank == 2 or (x.rank and node.opset >= 29)), "it takes two matrices")
    x = b.move_axis(x, x.rank - 1, x.rank - 2) if node.get("transA", 0) and x.rank > 1 else x
    weights = node[1] if node.get("transB", 0) else b.transpose(node[1], (1, 0))
    alpha, beta, offset = node.get("alpha", 1.0), node.get("beta", 1.0), node.optional(2)
    require(x.dtype.kind == "f" or alpha % 1 == beta % 1 == 0, "integers cannot be scaled by a fraction")
    offset = b.with_rank(b.mul(offset, beta), x.rank) if offset and beta else None
    if weights.constant is None:
        result = b.mul(matmul(b, x, b.transpose(weights, (1, 0))), alpha)
    elif offset and offset.constant is not None and all(dim == 1 for dim in offset.shape[:-1]):
        return dense(b, x, b.mul(weights, alpha), b.broadcast(b.reshape(offset, (-1,)), weights.shape[:1]))
    else:
        result = dense(b, x, b.mul(weights, alpha))
    return b.add(result, offset) if offset else result


def _geometry(node: OnnxNode, kernel: Sequence[int], sizes: Sequence[Dim]) -> tuple[Geometry, str]:
    """The windows with their explicit padding, and the automatic padding that replaces it."""
    count = len(kernel)
    require(node.get("kernel_shape", list(kernel)) == list(kernel), "kernel_shape is not the weights' shape")
    geometry = Geometry.of(kernel, node.get("strides", [1] * count), node.get("dilations", [1] * count))
    pads, auto = node.get("pads", [0] * 2 * count), node.get("auto_pad", "") or "NOTSET"
    require(len(pads) == 2 * count and len(sizes) == count, "the pads or the input do not fit the kernel")
    require(auto in ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"), f"there is no auto_pad {auto!r}")
    require(auto == "NOTSET" or not any(pads), "pads and auto_pad exclude each other")
    return geometry.padded(list(zip(pads[:count], pads[count:], strict=True))), auto


def sliding(node: OnnxNode, kernel: Sequence[int], sizes: Sequence[Dim] | None = None) -> Geometry:
    """The windows over an image of these sizes, which are by default the first input's."""
    sizes = node[0].shape[2:] if sizes is None else sizes
    geometry, auto = _geometry(node, kernel, sizes)
    return geometry.same(sizes, auto == "SAME_LOWER") if auto.startswith("SAME") else geometry


@lowers("Conv")
def _conv(b: Builder, node: OnnxNode) -> Value:
    geometry = sliding(node, node[1].type.static_shape[2:])
    x, weights = channels_last(b, node[0]), channels_last(b, node[1])
    return channels_first(b, convolution.convolve(b, x, weights, node.optional(2), geometry, node.get("group", 1)))


@lowers("ConvTranspose")
def _conv_transposed(b: Builder, node: OnnxNode) -> Value:
    x, groups, kernel = node[0], node.get("group", 1), node[1].type.static_shape[2:]
    geometry, auto = _geometry(node, kernel, x.shape[2:])
    extras, sizes = node.get("output_padding", [0] * len(kernel)), node.get("output_shape", [])[-len(kernel) :]
    require(len(extras) == len(kernel) and len(sizes) in (0, len(kernel)), "the output does not fit the kernel")
    require(groups > 0, "the number of groups is positive")
    crops = []
    for i, (window, extra) in enumerate(zip(geometry.windows, extras, strict=True)):
        before, after = window.before, window.after
        if sizes or auto.startswith("SAME"):
            full = (x.shape[2 + i] - 1) * window.stride + window.span + extra
            total = fixed(full - (sizes[i] if sizes else x.shape[2 + i] * window.stride), "the padding")
            total = total if sizes else max(total, 0)
            before = max(total // 2 if auto == "SAME_UPPER" else total - total // 2, 0)
            after = total - before
        crops.append((before, after - extra))
    # [C, O / groups, *kernel] becomes [O, *kernel, C / groups].
    weights = b.move_axis(b.reshape(node[1], (groups, -1, *node[1].shape[1:])), 1, x.rank)
    weights = b.reshape(weights, (-1, *weights.shape[2:]))
    x, geometry = channels_last(b, x), geometry.padded(crops)
    return channels_first(b, convolution.convolve_transposed(b, x, weights, node.optional(2), geometry, groups))
