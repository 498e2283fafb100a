"""Every float function that is expanded from others, beside its value in float64, and inputs at its extremes."""

import math
from functools import cache

import numpy as np

from frontends.layers import activations as act
from frontends.layers import numeric, tensors, transcendental
from midlevel_tosa.ir import F32, I8, I32, I64
from tests.codegen.support import Case

LARGEST, LEAST_NORMAL = float(np.finfo(F32).max), float(np.finfo(F32).tiny)
_EDGES = np.float32([0.02, 0.04, 0.4, 0.5, 1, 1.5, 2.5, 3, 3.65, 8, 20, 87, 88.5, 89.3, 104, 1e4, 2**23, 2**31, 2**63])
_SIZES = np.float32(
    [
        *(0, 1e-45, 1e-40, 1e-37, 1e-30, 1e-20, 1e9, 1e19, 2e19, 1e30, 1e35, 3e38, LARGEST),
        *np.geomspace(1e-9, 1e6, 61),
        *np.linspace(0.13, 9, 40),
        *(value for edge in _EDGES for value in (np.nextafter(edge, -edge), edge, np.nextafter(edge, 2 * edge))),
    ]
)
X = np.concatenate([_SIZES, -_SIZES[1:]])
_FEW = np.float32([0, 1e-40, 1e-30, 0.1, 0.5, 1, 2, 3, 7, 41, 1e9, 3e38])
PAIRS = [grid.ravel() for grid in np.meshgrid(*[np.concatenate([_FEW, -_FEW[1:]])] * 2)]
ROWS = np.float32([-3e38, -1e9, -100, 0, 1e4, 1e9, 3e38])[:, None] + np.float32(np.sin(np.arange(19)) * 9)

erf, erfc = np.vectorize(math.erf), np.vectorize(math.erfc)


def _op(name):
    return lambda b, *operands: b.op(name, *operands)


def _sigmoid(x):
    return 1 / (1 + np.exp(-x))


def _elu(x, alpha=1):
    return np.where(x > 0, x, alpha * np.expm1(x))


def _integer(dtype):
    limits = np.iinfo(dtype)
    return (
        lambda b, x: b.cast(tensors.convert(b, x, dtype), F32),
        lambda x: np.clip(np.trunc(x), limits.min, limits.max),
    )


def _log_softmax(x):
    shifted = x - x.max(1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(1, keepdims=True))


def _single(x):
    return x.astype(F32).astype(np.float64)


# Each has its lowering, its value, and optionally the absolute error that its formula has in any float32 runtime.
UNARY = {
    **{
        name: (_op(name), getattr(np, name))
        for name in ["tanh", "exp", "log", "sqrt", "sin", "cos", "floor", "ceil", "trunc", "round"]
    },
    **{name: (getattr(transcendental, name), getattr(np, name)) for name in ["log1p", "expm1", "sinh", "cosh"]},
    **{
        f"a{n}": (getattr(transcendental, f"a{n}"), getattr(np, f"arc{n}"))
        for n in ["sin", "cos", "tan", "sinh", "cosh", "tanh"]
    },
    **{f"to_{dtype}": _integer(dtype) for dtype in (I8, I32, I64)},
    "erf": (_op("erf"), erf),
    "sigmoid": (act.sigmoid, _sigmoid),
    "rsqrt": (_op("rsqrt"), lambda x: 1 / np.sqrt(x)),
    "reciprocal": (_op("reciprocal"), lambda x: 1 / x),
    "softplus": (act.softplus, lambda x: np.logaddexp(0, x)),
    "mish": (act.mish, lambda x: x * np.tanh(np.logaddexp(0, x)), 1e-35),
    "swish": (act.swish, lambda x: x * _sigmoid(x), 1e-35),
    "elu": (act.elu, _elu),
    "selu": (act.selu, lambda x: 1.0507009873554805 * _elu(x, 1.6732632423543772)),
    "celu": (lambda b, x: act.celu(b, x, 0.5), lambda x: 0.5 * _elu(x / 0.5)),
    "softsign": (act.softsign, lambda x: x / (1 + np.abs(x))),
    "hard_swish": (act.hard_swish, lambda x: x * np.clip(x / 6 + 0.5, 0, 1), 1e-6),
    "gelu": (act.gelu, lambda x: x / 2 * erfc(-x / math.sqrt(2)), 1e-6),
    "gelu_tanh": (
        lambda b, x: act.gelu(b, x, True),
        lambda x: x * _sigmoid(2 * math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)),
        1e-6,
    ),
    "sign": (act.sign, np.sign),
    "cube": (lambda b, x: act.power(b, x, b.const(3, F32)), lambda x: x**3),
    "cube_root": (lambda b, x: act.power(b, x, b.const(1 / 3, F32)), lambda x: x ** float(np.float32(1 / 3))),
}
BINARY = {
    "div": (_op("div"), np.divide),
    "pow": (_op("pow"), np.power),
    "atan2": (transcendental.atan2, np.arctan2),
    "floor_divide": (numeric.floor_divide, lambda x, y: np.floor(_single(x / y))),
    "floor_mod": (numeric.floor_mod, np.mod),
}
BY_ROW = {
    "softmax": (act.softmax, lambda x: np.exp(_log_softmax(x))),
    "log_softmax": (act.log_softmax, _log_softmax),
}
GROUPS = ((UNARY, [X]), (BINARY, PAIRS), (BY_ROW, [ROWS]))


@cache
def sweep(without=()):
    """A graph with one result for each group, which stacks its functions; and its inputs."""
    c, results = Case(), []
    for functions, inputs in GROUPS:
        operands = [c.given(x) for x in inputs]
        values = [lower(c.b, *operands) for name, (lower, *_) in functions.items() if name not in without]
        results.append(c.b.concat([c.b.unsqueeze(value, 0) for value in values], 0))
    return c.b.finish(results), c.inputs


def assert_right(outputs, without=(), denormals=True):
    """Each function is held to 1e-5 of its own value, and NaN and infinities must match.

    Without `denormals`, the processor may have taken such an input or quotient for zero.
    """
    found = []
    for (functions, inputs), stacked in zip(GROUPS, outputs, strict=True):
        names = [name for name in functions if name not in without]
        for name, ours in zip(names, stacked, strict=True):
            _, reference, *slack = functions[name]
            with np.errstate(all="ignore"):
                exact = _single(reference(*(x.astype(np.float64) for x in inputs)))
                right = np.isclose(ours, exact, 1e-5, max([2 * LEAST_NORMAL, *slack]), equal_nan=True)
                if not denormals and name != "log":
                    seen = [*inputs, np.divide(*inputs)] if name == "floor_divide" else inputs
                    right |= np.any([(x != 0) & (np.abs(x) < LEAST_NORMAL) for x in seen], 0)
            wrong = [
                f"{[x[~right][i].item() for x in inputs]}: {ours[~right][i]}, not {exact[~right][i]}"
                for i in range(min(3, (~right).sum()))
            ]
            found += [f"{name} of {'; '.join(wrong)}"] * bool(wrong)
    assert not found, "\n".join(found)
