"""How each operator is compiled. A kernel is a Python function that writes the loop IR of one task, for any target.

Importing this package registers every rule: see `rules`.
"""

from codegen.kernels import (
    custom,
    fixed_fourier,
    fourier,
    indexing,
    products,
    reduction,
    rewrites,
    sliding,
    sorting,
    strided,
    unsigned,
)
from codegen.kernels.pointwise import operators
from codegen.kernels.product import sparse

__all__ = [
    "custom",
    "fixed_fourier",
    "fourier",
    "indexing",
    "operators",
    "products",
    "reduction",
    "rewrites",
    "sliding",
    "sorting",
    "sparse",
    "strided",
    "unsigned",
]
