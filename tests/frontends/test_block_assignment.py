"""Scatters that replace a block, as exporters write an assignment to a slice."""

import numpy as np
import pytest

from frontends.layers.indexing import scatter_nd
from midlevel_tosa.builder import Builder
from midlevel_tosa.interpreter import run
from midlevel_tosa.ir import F32, TensorType


@pytest.mark.parametrize("seed", range(20))
def test_successive_blocks_need_no_scatter(seed):
    rng, b, shape = np.random.default_rng(seed), Builder(), (3, 4, 7, 2)
    given = rng.normal(size=shape).astype(F32)
    x, expected = b.argument(TensorType(F32, shape)), given.copy()
    for _ in range(4):
        ranges = [np.arange(*sorted(rng.choice(n + 1, 2, replace=False))) for n in shape[: rng.integers(1, 5)]]
        indices = np.stack(np.meshgrid(*ranges, indexing="ij"), -1)
        expected[np.ix_(*ranges)] = updates = rng.normal(size=expected[np.ix_(*ranges)].shape).astype(F32)
        x = scatter_nd(b, x, b.const(indices), b.const(updates))
    graph = b.finish([x])
    assert all(op.name != "scatter" for op in graph.ops)
    np.testing.assert_array_equal(run(graph, [given])[0], expected)
