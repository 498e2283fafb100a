"""Warns of float arithmetic on a core that has no floating-point unit.

An integer model with float ports converts at each port, and no option can spare it that. So these do not count:

    a float as it came -> scale, round, clamp -> cast to an integer
    an integer -> cast to a float -> scale
"""

from codegen.targets.description import Target
from midlevel_tosa.ir import F32, Graph, Value
from midlevel_tosa.ops.definition import has
from midlevel_tosa.ops.traits import Trait

_CONVERTING = {"cast", "mul", "div", "add", "sub", "clamp", "round", "trunc", "greater", "select"}
_COPYING = {"const", "gather", "dynamic_slice", "cyclic_slice", "custom"}  # the last is the user's own code


def computes_with_floats(graph: Graph) -> bool:
    """Other than to convert them to or from integers."""
    converted = dict[Value, Value]()  # each step of what may be a conversion, and the value that it started from
    for op in graph.walk():
        begun = [converted[x] for x in op.operands if x in converted]
        if not begun and all(x.dtype != F32 for x in (*op.operands, *op.results)):
            continue
        sources = {converted.get(x, x) for x in op.operands if x.constant is None}
        moves = has(op, Trait.MOVES, Trait.VIEW, Trait.UPDATES)
        if len(sources) == 1 and (op.name in _CONVERTING or (moves and begun)):
            (source,) = sources
            if op.name != "cast" or op.result.dtype == F32:
                converted |= dict.fromkeys(op.results, source)
            elif source.dtype != F32:  # from integers and back, so this is no port
                return True
            continue
        copies = moves or op.regions or op.name in _COPYING or op.name.startswith("step.")
        if not copies or any(source.dtype == F32 for source in begun):  # or it was scaled, and stays a float
            return True
    return False


def soft_float_warnings(step: Graph, target: Target, is_program: bool) -> list[str]:
    if target.has_fpu or not computes_with_floats(step):
        return []
    remedy = "Add --quantize int8 with --calibration FILE"
    if is_program:
        remedy = "Give imports `quantize = int8`, which is their --quantize, and keep the rest in integers, as "
        remedy += "micro_frontend does"
    return [
        f"{target.title} has no FPU, so the float arithmetic runs in software, at tens of instructions or more for "
        f"each operation. {remedy}, or choose a target that has an FPU."
    ]
