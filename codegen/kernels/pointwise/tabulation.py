"""Looks up what a chain computes from one int8 alone, where that is quicker than computing it.

An int8 addition first rescales each operand to a common scale, with a 64-bit product and two roundings. There are only
256 results of that, so a core without vectors is better off loading the one it needs.
"""

import math
from dataclasses import replace

import numpy as np

from codegen.kernels.kernel import Kernel
from codegen.kernels.pointwise.planes import with_planes
from codegen.tasks.tree import Task
from midlevel_tosa.ir import I8, Array, Operation, Value
from midlevel_tosa.ops import definition

_SAVED_CYCLES = 6  # at least, for each product that is not made


def tabulated(k: Kernel, task: Task) -> Task:
    """The same task, with `table` operations in its chain. Vectors are slow to look up, and take `planes` instead."""
    if k.target.lanes > 1:
        return with_planes(task)
    if not k.policy.spends_flash:
        return task
    tables, needed, chain = _functions_of_a_byte(task), {v for v, _ in task.writes}, []
    for op in reversed(task.chain):
        if op.result not in needed:
            continue
        kept = op
        if op.result in tables:
            source, entries, products = tables[op.result]
            if k.is_worth(math.prod(task.shape) * products * _SAVED_CYCLES, entries.nbytes):
                kept = Operation("table", [source], {"table": entries})
                kept.results = op.results
        needed |= set(kept.operands)
        chain.append(kept)
    return replace(task, chain=chain[::-1])


def _functions_of_a_byte(task: Task) -> dict[Value, tuple[Value, Array, int]]:
    """For each such integer: the int8, its own 256 values, and the number of products on the way."""
    known: dict[Value, tuple[Value, Array, int]] = {}
    for op in task.chain:
        variables = [value for value in op.operands if value.constant is None or value.constant.size > 1]
        known |= {v: (v, np.arange(-128, 128, dtype=I8), 0) for v in variables if v.dtype == I8 and v not in known}
        found, evaluate = [known[value] for value in variables if value in known], definition(op).evaluate
        is_word = op.result.dtype.kind == "i" and op.result.dtype.itemsize <= 4
        if len(found) == len(variables) and len({source for source, *_ in found}) == 1 and is_word and evaluate:
            arrays = [known[v][1] if v in known else np.ravel(np.asarray(v.constant)) for v in op.operands]
            is_product = op.name == "rescale" and bool((arrays[1] & (arrays[1] - 1)).any())
            entries = np.asarray(evaluate(op, *arrays)).astype(op.result.dtype)
            known[op.result] = found[0][0], entries, sum(count for *_, count in found) + is_product
    return known
