"""The cost model: about how long code takes on a target, in cycles where those are known, or else instructions.

Every price comes from the target's `Costs`. The model answers two kinds of question.

**What does this code cost?** Spreading, threads and the choice of phases ask that of kernels that have been written.
The answer is read off the loop IR. With every price at its default,

    for i in 0..100: out[i] = x[i] * x[i + 1]

costs 100 * (2 loads + 1 multiplication + 1 store + 2 for the loop) = 600. A loop's body is counted for its middle turn,
which for a sliding window is one away from the padding. A block of frames is full. Address arithmetic is free. At a
Cortex-M4's prices, the first load of a run and the loop's taken branch are dearer, and it costs
100 * (3 + 1 + 1 + 5) = 1000 cycles.

**Which code should be written?** Writing every candidate would take too long, so a register tile and Winograd's tile
are chosen by estimates of the loops that they would give. `--tune` replaces these estimates with measurements.
"""

from collections.abc import Callable

from codegen.loops.expr import INDEX, Expr, Load, Op, Type, Var, apply, children, const, index, number
from codegen.loops.function import Assign, Call, For, Function, If, Let, Statement, Store, While, expressions
from codegen.targets.description import Costs, Target
from codegen.tasks.tree import Control, Item
from midlevel_tosa.cost import op_macs
from midlevel_tosa.dims import at
from midlevel_tosa.ir import F32, Operation

_FREE = ("offset", "convert", "bitcast", "pin", "fence")
# The share of its price that an instruction adds when it runs in the shadow of the multiply-adds.
_OVERLAPPED = 1 / 4
# For each size of Winograd's tile: the multiply-adds that transform one vector of a patch.
_TRANSFORM = {2: 4, 4: 8}


def of_function(target: Target, function: Function) -> int:
    """One call of it."""
    call = 0 if function.inline else target.costs.call + len(function.parameters)
    return round(_block(target.costs, function.body, {}) + call)


def of_control(target: Target, control: Control, of_item: Callable[[Item], int]) -> int:
    """A loop or a branch around tasks. A branch counts as its dearer side, and a `while` as one turn."""
    blocks = [sum(map(of_item, block)) for block in control.blocks]
    turns = control.counter.count if control.counter else 1
    return target.costs.loop + (max(blocks) if control.kind == "if" else turns * sum(blocks))


def of_launch(target: Target, op: Operation) -> int:
    """How long an OpenCL kernel holds the calling thread. The device's speed is unknown."""
    moved = sum(value.type.nbytes for value in (*op.operands, *op.results))
    return target.costs.launch + moved + at(op_macs(op), 0) // 8


def of_tile(target: Target, rows: int, vectors: int, type: Type) -> float:
    """One step along the sums of a register tile: an input for each row, the vectors of weights, and their products.

    It takes as long as the slowest of the multipliers, the loads, and the wait for a sum's previous result.
    """
    costs = target.costs
    loads, multiply_add = (rows + vectors) * costs.load, costs.of("fma", type)
    return max(rows * vectors * multiply_add, loads, target.accumulators) + (loads + costs.loop) * _OVERLAPPED


def of_scalar_tile(target: Target, rows: int, channels: int) -> float:
    """The same where dot products sum into scalars and nothing overlaps.

    A word of weights is loaded and unpacked into two, and each of those takes one dot product for each row.
    """
    load = target.costs.load
    return channels * (load + 2) + rows * (load + 2 * channels) + target.costs.branch


def of_convolution(target: Target, shape: tuple[int, ...], inputs: int, winograd: int | None) -> float:
    """A 3x3 float convolution with a result of this shape: plain, or with Winograd's tiles of this size."""
    (batch, height, width, outputs), size = shape, winograd or 1
    products = (winograd + 2) ** 2 if winograd else 9  # for each tile and pair of channels
    tiles = batch * -(-height // size) * -(-width // size)
    before, after = (-(-channels // target.lanes) for channels in (inputs, outputs))
    transforms = (before + after) * _TRANSFORM[winograd] if winograd else 0
    multiply_adds = products * tiles * (inputs * after + transforms)
    uncached = products * inputs * after * (F32.itemsize * products * inputs * outputs > target.cache)
    return multiply_adds * target.costs.of("fma", Type(F32, target.lanes)) + uncached * target.costs.uncached_load


def _block(costs: Costs, body: list[Statement], known: dict[Expr, Expr]) -> float:
    """`known` holds the indices and conditions that are constant on the enclosing loops' middle turns."""
    total, after_load = 0.0, False
    for statement in body:
        exprs = expressions(statement)
        if own := sum(_expression(costs, expr) for expr in exprs):
            # A statement's own loads are taken to come first, and together.
            starts_run = costs.lone_load and not after_load and any(map(_has_load, exprs))
            total += own + (costs.lone_load if starts_run else 0)
            after_load = isinstance(statement, Let | Assign) and isinstance(statement.value, Load)
        after_load &= isinstance(statement, Let | Assign)
        match statement:
            case Store():
                total += costs.store
            case Let(var, value, mutable) if not mutable or var.type == INDEX:  # an index counts as it starts
                known[var] = _folded(value, known)
            case For(var, start, stop, step, inner, mean_turns):
                first, last = (number(_folded(bound, known)) for bound in (start, stop))
                turns = range(int(first or 0), int(step if last is None else last), step)
                known[var] = index(turns[len(turns) // 2] if turns else 0)
                total += (mean_turns or len(turns)) * (_block(costs, inner, known) + costs.loop)
            case If(condition, then, otherwise):
                sides = _block(costs, otherwise, known), _block(costs, then, known)
                taken = number(_folded(condition, known))
                total += costs.branch + (max(sides) if taken is None else sides[bool(taken)])
            case Call(_, args, routine=Function() as routine):
                given: dict[Expr, Expr] = {
                    var: _folded(x, known) for var, x in zip(routine.parameters, args, strict=True)
                }
                total += costs.call + _block(costs, routine.body, given)
            case While(_, inner):
                total += _block(costs, inner, known)
    return total


def _expression(costs: Costs, expr: Expr) -> int:
    own = costs.load if isinstance(expr, Load) else 0
    if isinstance(expr, Op) and expr.name not in _FREE and expr.type != INDEX:
        own = costs.of(expr.name, expr.args[-1].type)
    return own + sum(_expression(costs, child) for child in children(expr))


def _has_load(expr: Expr) -> bool:
    return isinstance(expr, Load) or any(map(_has_load, children(expr)))


def _folded(expr: Expr, known: dict[Expr, Expr]) -> Expr:
    """An index or a condition as a constant, if the loops' positions decide it. One from memory is at its limit."""
    if isinstance(expr, Var):
        return known.get(expr, expr)
    if not isinstance(expr, Op) or len(expr.args) != 2 or (expr.type != INDEX and expr.type.dtype.kind != "b"):
        return expr
    a, b = (_folded(arg, known) for arg in expr.args)
    if number(a) is None or number(b) is None:
        return a if expr.name == "min" and number(a) is not None else expr
    return const(bool(number(a) and number(b)), expr.type) if expr.name == "and" else apply(expr.name, a, b)
