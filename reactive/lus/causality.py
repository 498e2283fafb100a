"""Orders equations so that each follows what it needs within a tick, or names the cycle that prevents it.

`y = x + (0 fby y)` is causal, since `fby` reads the y of the tick before. `y = x + y` is not.
"""

from dataclasses import replace

from midlevel_tosa.errors import NOWHERE, Refusal
from reactive.lus.inlining import Equation, Flat


class CausalityError(Refusal):
    pass


def ordered(flat: Flat) -> Flat:
    """Keeps the given order where it is valid."""
    source = {result: equation for equation in flat.equations for result in equation.op.results}
    done: dict[Equation, None] = {}
    for start in flat.equations:
        path = {} if start in done else {start: iter(start.needs())}
        while path:
            equation = next(reversed(path))
            need = next(path[equation], None)
            if need is None:
                done[path.popitem()[0]] = None
            elif need in source and source[need] not in done:
                if source[need] in path:
                    stack = list(path)
                    raise _error(stack[stack.index(source[need]) :])
                path[source[need]] = iter(source[need].needs())
    return replace(flat, equations=list(done))


def _error(cycle: list[Equation]) -> CausalityError:
    names = [".".join([*item.scope, value.name]) for item in cycle for value in item.op.results if value.name]
    names = list(dict.fromkeys(names or [item.op.name for item in cycle]))
    location = next((item.op.location for item in cycle if item.op.location), NOWHERE)
    problem = f"causality cycle: within one tick, {' needs '.join([*names, names[0]])}"
    return CausalityError(problem, "Delay one of them with `fby`.", location)
