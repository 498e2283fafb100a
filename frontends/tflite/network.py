"""Float dense layers, convolutions and pooling."""

from frontends.layers import convolution
from frontends.layers.convolution import Geometry
from frontends.layers.matmul import dense, matmul
from frontends.layers.tensors import fixed
from frontends.tflite import weights
from frontends.tflite.elementwise import activate
from frontends.tflite.node import TfliteNode, lowering
from midlevel_tosa.builder import Builder
from midlevel_tosa.dims import Shape, product
from midlevel_tosa.errors import require
from midlevel_tosa.ir import F32, Value


def _geometry(node: TfliteNode, kernel: Shape, axes: str = "hw") -> Geometry:
    strides = [node.get(f"stride_{axis}") for axis in axes]
    dilations = [node.get(f"dilation_{axis}_factor", 1) for axis in axes]
    return Geometry.of([fixed(size, "the kernel") for size in kernel], strides, dilations)


def geometry_of(node: TfliteNode, x: Value, kernel: Shape) -> Geometry:
    """The windows of a convolution or a pooling."""
    require(x.rank == 4 and len(kernel) == 2, f"the shape {list(x.shape)} does not fit the kernel")
    geometry = _geometry(node, kernel)
    return geometry.same(x.shape[1:3]) if node.one_of("padding", "SAME", "VALID") == "SAME" else geometry


def transposed_geometry_of(node: TfliteNode) -> Geometry:
    """TRANSPOSE_CONV crops what the matching convolution would pad at the start, and the rest at the end."""
    x, shape = node[2], node.dims(0, "the output's shape")
    require(x.rank == node[1].rank == len(shape) == 4, f"the shape {list(x.shape)} does not fit the kernel")
    require((shape[0], shape[3]) == (x.shape[0], node[1].shape[0]), f"it cannot give the shape {shape}")
    geometry, same = _geometry(node, node[1].shape[1:3]), node.one_of("padding", "SAME", "VALID") == "SAME"
    crops = []
    for window, old, new in zip(geometry.windows, x.shape[1:3], shape[1:3], strict=True):
        total = fixed(window.span - 1 - (new - 1) % window.stride, "the padding") if same else 0
        before = max(total, 0) // 2
        crops.append((before, fixed((old - 1) * window.stride + window.span - before - new, "the padding")))
    return geometry.padded(crops)


def _weighted(b: Builder, node: TfliteNode, layer: weights.Layer, axis: int, bias: int) -> Value:
    """A layer whose weights are input 1, with their output channels along `axis`."""
    require(node.output().dtype == F32, f"it cannot compute in {node.output().kind}")
    node.without_effect("asymmetric_quantize_inputs", "quantized_bias_type")
    return activate(b, node, weights.apply(b, layer, *weights.stored(b, node, 1, axis), weights.bias_of(b, node, bias)))


@lowering("FULLY_CONNECTED")
def _dense(b: Builder, node: TfliteNode) -> Value:
    x, keep = node[0], node.get("keep_num_dims")
    require(node[1].rank == 2, f"the weights {list(node[1].shape)} are no matrix")
    if x.shape[-1:] != node[1].shape[1:] and not keep:
        x = b.reshape(x, (-1, node[1].shape[1]))
    result = _weighted(b, node, lambda w, bias: dense(b, x, w, bias), 0, 2)
    return result if keep else b.reshape(result, (product(result.shape[:-1]), result.shape[-1]))


@lowering("BATCH_MATMUL")
def _matmul(b: Builder, node: TfliteNode) -> Value:
    require(min(node[0].rank, node[1].rank) >= 2, "it takes matrices")
    node.without_effect("asymmetric_quantize_inputs")

    def oriented(x: Value, option: str) -> Value:
        return b.move_axis(x, x.rank - 1, x.rank - 2) if node.get(option) else x

    left, columns = oriented(node[0], "adj_x"), node[1].rank - (2 if node.get("adj_y") else 1)
    stored = weights.stored(b, node, 1, columns) if left.dtype == F32 else (node[1], None)
    return weights.apply(b, lambda right, _: matmul(b, left, oriented(right, "adj_y")), *stored, None)


@lowering("CONV_2D")
def _convolution(b: Builder, node: TfliteNode) -> Value:
    x, shape = node[0], node[1].type.static_shape
    geometry = geometry_of(node, x, shape[1:-1])
    groups = fixed(x.shape[3], "the number of channels") // max(shape[3], 1)
    require(groups > 0, f"the input {list(x.shape)} does not fit the weights {list(shape)}")
    return _weighted(b, node, lambda w, bias: convolution.convolve(b, x, w, bias, geometry, groups), 0, 2)


@lowering("CONV_3D")
def _convolution_3d(b: Builder, node: TfliteNode) -> Value:
    x = node[0]
    require(x.rank == node[1].rank == 5, f"the shape {list(x.shape)} does not fit the kernel")
    geometry = _geometry(node, node[1].shape[:3], "dhw")
    geometry = geometry.same(x.shape[1:4]) if node.one_of("padding", "SAME", "VALID") == "SAME" else geometry
    return _weighted(b, node, lambda w, bias: convolution.convolve(b, x, b.move_axis(w, 4, 0), bias, geometry), 4, 2)


@lowering("DEPTHWISE_CONV_2D")
def _depthwise(b: Builder, node: TfliteNode) -> Value:
    node.without_effect("depth_multiplier")  # the shapes say the same, and are right where old files get this wrong
    x, geometry = node[0], geometry_of(node, node[0], node[1].shape[1:-1])
    groups = fixed(x.shape[3], "the number of channels")

    def layer(filters: Value, bias: Value | None) -> Value:
        return convolution.convolve(b, x, b.transpose(filters, (3, 1, 2, 0)), bias, geometry, groups)

    return _weighted(b, node, layer, 3, 2)


@lowering("TRANSPOSE_CONV")
def _transposed(b: Builder, node: TfliteNode) -> Value:
    geometry = transposed_geometry_of(node)
    return _weighted(b, node, lambda w, bias: convolution.convolve_transposed(b, node[2], w, bias, geometry), 0, 3)


@lowering("AVERAGE_POOL_2D", "L2_POOL_2D", "MAX_POOL_2D")
def _pool(b: Builder, node: TfliteNode) -> Value:
    x = node[0]
    geometry = geometry_of(node, x, (node.get("filter_height"), node.get("filter_width")))
    if node.kind == "L2_POOL_2D":
        return activate(b, node, b.op("sqrt", convolution.average_pool(b, b.mul(x, x), geometry)))
    pool = convolution.max_pool if node.kind == "MAX_POOL_2D" else convolution.average_pool
    return activate(b, node, pool(b, x, geometry))
