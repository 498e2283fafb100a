"""The pointwise operators, on values in registers."""

import numpy as np

from codegen.kernels import fixed_point, maths
from codegen.kernels.kernel import Kernel, in_register
from codegen.loops.expr import Expr, apply, clamp, const, convert, fence, maximum, minimum, select
from midlevel_tosa.ir import BOOL, F32, I32, I64, DType, Operation

_PRIMITIVES = {"add": "add", "sub": "sub", "mul": "mul", "div": "div", "equal": "eq"}
_PRIMITIVES |= {name: name for name in ("sqrt", "sin", "cos", "pow")}
_PRIMITIVES |= {f"{kind}_{name}": name for kind in ("bitwise", "logical") for name in ("and", "or", "xor")}
_ARITHMETIC = {"add", "sub", "mul", "sqrt", "sin", "cos", "pow", *maths.FUNCTIONS}


def is_scalar_only(op: Operation) -> bool:
    if any(value.dtype.itemsize == 8 for value in (*op.operands, op.result)):
        return True
    if op.name == "rescale":
        return fixed_point.needs_64_bits(op)
    return op.name in ("intdiv", "rem", "sin", "cos", "pow")


def wrapped(value: Expr, dtype: DType) -> Expr:
    """Brings a result that was computed in 32 bits back into a narrower integer type's range."""
    if in_register(dtype).itemsize == dtype.itemsize:
        return value
    spare = 32 - 8 * dtype.itemsize
    return value & int(np.iinfo(dtype).max) if dtype.kind == "u" else (value << spare) >> spare


def extreme(name: str, a: Expr, b: Expr) -> Expr:
    """ "min" or "max", passing on a NaN from either side."""
    result = apply(name, a, b)
    return select(apply("ne", a, a), a, result) if a.type.dtype == F32 else result


def compute(k: Kernel, op: Operation, args: list[Expr]) -> Expr:
    """Each of `args` is a variable or a constant, so it may be named more than once."""
    result = _computed(k, op, args)
    # Each operator rounds its own result. A model may rely on that, as a compensated sum or a mask of -1e9 does.
    return fence(result) if op.result.dtype == F32 and op.name in _ARITHMETIC else result


def _computed(k: Kernel, op: Operation, args: list[Expr]) -> Expr:
    a, b, dtype = args[0], args[-1], op.operands[-1].dtype
    if op.name in maths.FUNCTIONS:
        return maths.FUNCTIONS[op.name](k, a)
    match op.name:
        case "mul" if shift := op.attrs["shift"]:
            return fixed_point.shifted_product(k, a, b, 1 << (shift - 1), shift)
        case "add" | "sub" | "mul":
            return wrapped(apply(op.name, a, b), dtype)
        case "equal" if dtype == BOOL:
            return a ^ b ^ const(True, a.type)
        case name if name in _PRIMITIVES:
            return apply(_PRIMITIVES[name], *args)
        case "maximum" | "minimum":
            known = [value.constant is not None and not np.isnan(value.constant).any() for value in op.operands]
            return apply(op.name[:3], *(args if known[0] else args[::-1])) if any(known) else extreme(op.name[:3], a, b)
        case "clamp":
            return _clamp(a, op.attrs["min"], op.attrs["max"], dtype)
        case "negate":
            return maths.negated(a) if dtype == F32 else wrapped(0 - a, dtype)
        case "abs":
            return maths.absolute(a) if dtype == F32 else wrapped(maximum(a, 0 - a), dtype)
        case "reciprocal":
            return 1.0 / a
        case "rsqrt":
            return 1.0 / apply("sqrt", a)
        case "greater":
            return a > b
        case "greater_equal":
            return a >= b
        case "select":
            return select(*args)
        case "logical_not":
            return a ^ const(True, a.type)
        case "bitwise_not":
            return wrapped(a ^ -1, dtype)
        case "cast":
            return _cast(k, a, dtype, op.result.dtype)
        case "rem" if dtype == F32:
            return a % b
        case "intdiv" | "rem":
            traps = k.let(apply("eq", b, 0) | apply("eq", b, -1), "traps")
            quotient = select(traps, a * b, a // select(traps, 1, b))
            return wrapped(quotient if op.name == "intdiv" else a - quotient * b, dtype)
        case "clz":
            return _leading_zeros(k, a)
    return _shift(k, op, a, k.let(b & (8 * dtype.itemsize - 1), "count"))


def _clamp(x: Expr, low: float, high: float, dtype: DType) -> Expr:
    bottom, top = (-np.inf, np.inf) if dtype == F32 else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    x = maximum(low, x) if low > bottom else x
    return minimum(high, x) if high < top else x


def _shift(k: Kernel, op: Operation, a: Expr, count: Expr) -> Expr:
    dtype = op.result.dtype
    if op.name == "logical_left_shift":
        return wrapped(a << count, dtype)
    if op.name == "logical_right_shift":
        bits = a & ((1 << 8 * dtype.itemsize) - 1) if dtype.itemsize < 4 else a
        return wrapped(apply("lshr", bits, count), dtype)
    assert op.name == "arithmetic_right_shift", f"no code for {op.name}"
    return (a >> count) + (((a << 1) >> count) & 1) if op.attrs["round"] else a >> count


def _leading_zeros(k: Kernel, a: Expr) -> Expr:
    count: Expr = const(0, a.type)
    for bits in (16, 8, 4, 2, 1):
        step = k.let(select(apply("eq", apply("lshr", a, 32 - bits), 0), const(bits, a.type), 0), "step")
        a, count = k.let(a << step), k.let(count + step, "count")
    return select(apply("eq", a, 0), 32, count)


def _cast(k: Kernel, x: Expr, source: DType, dtype: DType) -> Expr:
    result = x.type.of(in_register(dtype))
    if dtype == BOOL:
        return apply("ne", x, 0)
    if source == BOOL:
        return select(x, const(1, result), 0)
    if source != F32:
        value = convert(x, result.dtype)
        return value if dtype == F32 or np.can_cast(source, dtype) else wrapped(value, dtype)
    limits = np.iinfo(dtype)
    # The largest float that still fits; wider types saturate above it.
    top = float(limits.max) if dtype.itemsize < 4 else float(np.nextafter(np.float32(limits.max), np.float32(0)))
    inside = k.let(clamp(select(apply("eq", x, x), x, 0.0), float(limits.min), top))
    value = convert(maths.round_even(k, inside), result.dtype)
    return select(x > top, int(limits.max), value) if dtype in (I32, I64) else value
