"""The built-in functions for fixed-point signal processing."""

from frontends.lustre.typing_rules import mistyped, spelled
from midlevel_tosa.builder import Builder
from midlevel_tosa.ir import I16, I32, U32, TensorType, Value
from midlevel_tosa.ops.fourier import is_fft_length


def leading_zeros(b: Builder, x: Value) -> Value:
    if x.dtype not in (I32, U32):
        raise mistyped(f"leading_zeros cannot take {spelled(x.type)}", "Give it int or uint32.")
    return b.op("clz", b.cast(x, I32))


def fixed_rfft(b: Builder, x: Value, shift: Value | None = None) -> tuple[Value, ...]:
    if x.dtype != I16 or not x.rank or not is_fft_length(x.shape[-1]) or x.shape[-1] == 2:
        raise mistyped(f"fixed_rfft cannot take {spelled(x.type)}", "Give it int16, padded to a power of two from 4.")
    if shift and shift.type != TensorType(I32, ()):
        raise mistyped(f"the shift of fixed_rfft is {spelled(shift.type)}", "Give one int.")
    both = b.op("fixed_rfft", x, shift or b.const(0, I32))
    return tuple(b.index(both, x.rank - 1, part) for part in (0, 1))


FUNCTIONS = (leading_zeros, fixed_rfft)
