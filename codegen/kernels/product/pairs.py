"""A step of an int8 product on NEON without dot products: 16 multiply-adds in three instructions.

With the inputs a, b, c, d, and a channel's weights p, q, r, s, that channel has two 16-bit lanes:

    SMULL     a*p          b*q
    SMLAL     a*p + c*r    b*q + d*s
    SADALP    adds both to the channel's 32-bit sum

Two products fit 16 bits unless both are -128 * -128, and quantizers keep weights above -128.
"""

from codegen.kernels.kernel import Kernel
from codegen.loops.expr import Expr, Op, Type, Var, apply, bitcast, load, splat
from midlevel_tosa.ir import I8, I16, I32

_AT_ONCE = 4  # vectors whose instructions alternate, so that a core that runs in order need not wait for each


def step_in_pairs(k: Kernel, sums: list[list[Var]], first: Expr, pitch: int, weights: list[Expr]) -> None:
    """Four inputs of each row. `weights` points to those of each vector of channels."""
    lanes = sums[0][0].type.lanes
    bytes_, halves = Type(I8, 2 * lanes), Type(I16, 2 * lanes)

    def loaded(pointer: Expr) -> list[Expr]:
        return [k.let(load(pointer + i * bytes_.lanes, bytes_), "w") for i in (0, 1)]

    kept = [loaded(pointer) for pointer in weights] if len(sums) > 1 else None
    for row, totals in enumerate(sums):
        pairs = (load(first + row * pitch + i, Type(I16), memory=I16) for i in (0, 2))
        x = [k.let(bitcast(splat(pair, lanes), I8), "x") for pair in pairs]
        for start in range(0, len(totals), _AT_ONCE):
            vectors = range(start, min(start + _AT_ONCE, len(totals)))
            w = [kept[vector] if kept else loaded(weights[vector]) for vector in vectors]
            products = [k.let(Op(halves, "mul_low", (x[0], low)), "product") for low, _ in w]
            products = [
                k.let(Op(halves, "fma_long", (product, x[1], high)), "products")
                for product, (_, high) in zip(products, w, strict=True)
            ]
            for vector, product in zip(vectors, products, strict=True):
                k.assign(totals[vector], apply("add_pairs", totals[vector], bitcast(product, I32)))
