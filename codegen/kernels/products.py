"""The rules of the operators that are a matrix product."""

from collections.abc import Callable

from codegen.kernels import narrow, sliding
from codegen.kernels.dsp import layers as dsp
from codegen.kernels.kernel import Kernel
from codegen.kernels.product import winograd
from codegen.kernels.product.contraction import Product
from codegen.kernels.rewrites import on_padded_input
from codegen.kernels.rules import kernel
from codegen.targets.description import Target
from codegen.tasks.tree import Task
from midlevel_tosa.builder import Builder
from midlevel_tosa.ir import I8, U8, Operation, Value

# Beyond this, a dense layer's input is joined in memory: reading each part in place takes a loop of its own.
_MAX_PARTS = 4


def _prepared(target: Target, b: Builder, op: Operation, operands: list[Value]) -> Value:
    """Has the layer before write its result padded, and in the type that the dot product takes."""
    (x, weights, bias), attrs = operands, dict(op.attrs)
    takes_unsigned = any(dot.operand == U8 for dot in target.dots[:1])
    if takes_unsigned and x.dtype == I8 and weights.constant is not None and not attrs["weight_zp"]:
        x, attrs["input_zp"] = b.pointwise("bitwise_xor", b.cast(x, U8), 128), attrs["input_zp"] + 128
    return on_padded_input(b, op.name, [x, weights, bias], attrs, attrs["input_zp"])


@kernel("linear", parts=_MAX_PARTS, prepare=_prepared, first_read=lambda task, x, rows: rows * x.shape[-1])
@kernel("matmul")
def _product(k: Kernel, task: Task) -> Callable[[], None] | None:
    return None if narrow.layer(k, task) or dsp.product(k, task) else Product(k, task).emit


@kernel("conv2d", reads_rings=True, prepare=_prepared, first_read=sliding.first_read, most_touched=sliding.most_touched)
def _convolution(k: Kernel, task: Task) -> Callable[[], None] | None:
    if size := winograd.tile_size(k, task):
        winograd.convolution(k, task, size)
        return None
    return _product(k, task)
