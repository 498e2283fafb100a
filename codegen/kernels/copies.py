"""Moves and fills runs of bytes, in the widest pieces that the target has."""

from collections.abc import Iterator

import numpy as np

from codegen.kernels.kernel import Kernel
from codegen.kernels.scheduling import is_scheduled, turns_at_once
from codegen.loops.expr import Expr, Type, const, index, load, minimum, number, recast
from midlevel_tosa.ir import F32, I32, U8

_UNROLLED, _UNROLLED_FLOATS = 4, 16


def _pieces(k: Kernel, size: int) -> Iterator[tuple[Expr, Type]]:
    """The last piece goes back over the one before, so that there is no tail."""
    types = [Type(U8, 4 * lanes) for lanes in k.target.widths if lanes > 1] + [Type(I32)] * k.target.unaligned_words
    type = max((type for type in types if type.nbytes <= size), key=lambda type: type.nbytes, default=Type(U8))
    width, stride = type.nbytes, type.nbytes * _UNROLLED
    looped = size - size % stride if size > 2 * stride else 0
    for start in k.range(looped, "at", step=stride):
        yield from ((start + offset, type) for offset in range(0, stride, width))
    yield from ((index(min(start, size - width)), type) for start in range(looped, size, width))


def _register(type: Type) -> Type:
    return Type(I32) if type.lanes == 1 else type


def parts(k: Kernel, count: int, stop: Expr) -> Iterator[tuple[Expr, int]]:
    """The start and the length of runs that cover `count` elements at least as far as `stop`. They may overlap."""
    length = min(count, 4 * _UNROLLED * k.target.lanes) if number(stop) is None else count
    for start in k.range(stop if length < count else count, "part", step=length):
        yield (minimum(start, count - length) if count % length else start), length


def copy(k: Kernel, to: Expr, source: Expr, count: int) -> None:
    """`count` elements, which must not overlap their copy."""
    if to.type.dtype == F32 and is_scheduled(k):  # as floats, whose loads `scheduling` puts together
        for i in k.unrolled(count, "at", turns_at_once(count, 1, _UNROLLED_FLOATS)):
            k.store(to + i, load(source + i, Type(F32)))
        return
    size, to, source = count * to.type.dtype.itemsize, recast(to, U8), recast(source, U8)
    for start, type in _pieces(k, size):
        k.store(to + start, load(source + start, _register(type), memory=type.dtype), memory=type.dtype)


def fill(k: Kernel, to: Expr, byte: int, count: int) -> None:
    """`count` elements, all of whose bytes are equal."""
    if to.type.dtype == F32 and is_scheduled(k) and not byte:
        for i in k.unrolled(count, "at", turns_at_once(count, 1, _UNROLLED_FLOATS)):
            k.store(to + i, const(0, Type(F32)))
        return
    size, to, word = count * to.type.dtype.itemsize, recast(to, U8), int(np.full(4, byte & 255, U8).view(I32)[0])
    for start, type in _pieces(k, size):
        k.store(to + start, const(word if type.dtype == I32 else byte & 255, _register(type)), memory=type.dtype)
