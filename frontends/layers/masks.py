"""What masks are made from."""

import numpy as np

from frontends.layers.tensors import arange
from midlevel_tosa import limits
from midlevel_tosa.builder import Builder
from midlevel_tosa.dims import Dim
from midlevel_tosa.ir import DType, Value


def diagonals(b: Builder, rows: Dim, columns: Dim, dtype: DType) -> Value:
    """[rows, columns]: how far each element lies to the right of the main diagonal."""
    if isinstance(rows, int) and isinstance(columns, int):
        limits.check_tensor([rows, columns], limits.MAX_GENERATED)
        return b.const(np.arange(columns) - np.arange(rows)[:, None], dtype)
    return b.sub(arange(b, 0, columns, 1, dtype), b.unsqueeze(arange(b, 0, rows, 1, dtype), 1))
