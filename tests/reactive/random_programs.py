"""Writes random Lustre programs that are well clocked and causal by construction.

Numbers stay small and whole, so that floats are exact too. A clock is a tuple of (variable, value).
"""

import random
from dataclasses import dataclass

import numpy as np

INT, BOOL, VECTOR = "int", "bool", "float^5"
INPUTS = {"n": INT, "c": BOOL, "d": BOOL, "v": VECTOR}
WORDS = ("1(0)", "0(01)", "0(1)", "1(001)", "01(110)", "0(0001)")
LATE = "node late(x: int) returns (y: int) let y = 7 fby x; tel\n"
# Each joins streams of two different clocks. {x} is an int on the variable's clock, and {k} a boolean on it.
MISTAKES = (
    "({x} + ({x} when {k}))",
    "(merge {k} ({x} when not {k}) ({x} when {k}))",
    "(merge {k} ({x}) ({x} when not {k}))",
    "({x} fby ({x} when {k}))",
    "({x} + late({x} when {k}))",
    "(({x} when {k}) when {k})",
    "(({x} when {k}) + ({x} when not {k}))",
)


@dataclass(frozen=True)
class Variable:
    name: str
    type: str
    clock: tuple = ()


def sampled(text, steps):
    for name, on in steps:
        text = f"({text} when {'' if on else 'not '}{name})"
    return text


class RandomNode:
    """It returns an int, a vector, and if `is_partial` an int that exists only when c."""

    def __init__(self, rng, name, callees, is_main, mistake=None):
        self.rng, self.name, self.callees = rng, name, callees
        self.is_partial = not is_main and rng.random() < 0.25
        self.variables = [Variable(*item) for item in INPUTS.items()]
        for i in range(rng.randint(2, 7 if is_main else 4)):
            self.variables.append(Variable(f"x{i}", rng.choice((INT, BOOL, BOOL, VECTOR)), self.clock()))
        inner = self.variables[len(INPUTS) :]
        outputs = [Variable("y", INT), Variable("w", VECTOR)] + [Variable("z", INT, (("c", True),))] * self.is_partial
        if is_main:
            outputs += [Variable(f"o{i}", x.type, x.clock) for i, x in enumerate(inner)]
        self.variables += outputs
        equations = []
        for place, x in list(enumerate(self.variables))[len(INPUTS) :]:
            value = inner[int(x.name[1:])].name if x.name[0] == "o" else self.definition(x, self.variables[:place])
            equations.append(f"  {x.name} = {value};")
        if mistake:
            clock = self.clock()
            inner += [Variable("k", BOOL, clock), Variable("wrong", INT, clock)]
            equations += [f"  k = {sampled('d', clock)};", f"  wrong = {mistake.format(x=sampled('n', clock), k='k')};"]
        rng.shuffle(equations)
        ports, results, local = (
            "; ".join(f"{x.name}: {x.type}" for x in group) for group in (self.variables[: len(INPUTS)], outputs, inner)
        )
        self.text = "\n".join(
            [f"node {name}({ports}) returns ({results})", f"var {local};", "let", *equations, "tel\n"]
        )

    def clock(self):
        conditions = [x for x in self.variables if x.type == BOOL and len(x.clock) < 2]
        if self.rng.random() < 0.55:
            return ()
        x = self.rng.choice(conditions + conditions[2:] * 2)
        return (*x.clock, (x.name, self.rng.random() < 0.6))

    def definition(self, x, known):
        if x.type == BOOL and (draw := self.rng.random()) < 0.55:
            return f"false fby (not {x.name})" if draw < 0.15 else self.rng.choice(WORDS)
        value = self.expr(x.type, x.clock, known, 3)
        if x.type == BOOL:
            return f"{value} xor {sampled('d', x.clock)}"
        # The input ties the variable to its clock.
        return f"({value} + {sampled('n', x.clock)}) mod 97" if x.type == INT else self.bounded(value, x.clock)

    def bounded(self, value, clock):
        return f"clamp({value} + {sampled('v', clock)}, -50.0, 50.0)"

    def leaf(self, type, clock, known):
        usable = [x for x in known if x.type == type and x.clock == clock[: len(x.clock)]]
        if self.rng.random() < 0.15:
            number = self.rng.randint(1, 9)
            return {INT: f"{number}", BOOL: str(number < 5).lower(), VECTOR: f"[1.0, {number}.0, 3.0, 0.0, 2.0]"}[type]
        x = self.rng.choice(usable + usable[1:] * 2)
        return sampled(x.name, clock[len(x.clock) :])

    def expr(self, type, clock, known, depth):
        rng = self.rng
        if depth == 0:
            return self.leaf(type, clock, known)

        def sub(type=type, clock=clock, known=known):
            return self.expr(type, clock, known, rng.randint(0, depth - 1))

        def earlier():
            return sub(known=self.variables[: self.variables.index(Variable("w", VECTOR)) + 1])

        conditions = [x.name for x in known if x.type == BOOL and x.clock == clock]
        kind = rng.choice(("operator", "operator", "fby", "arrow", "merge", "merge", "if", "call", "call", "call"))
        if kind == "fby":
            return f"({sub()} fby {earlier()})"
        if kind == "arrow":
            return f"({sub()} -> pre ({earlier()}))" if rng.random() < 0.5 else f"({sub()} -> {sub()})"
        if kind == "if":
            return f"(if {sub(BOOL)} then {sub()} else {sub()})"
        if kind == "merge" and conditions:
            k = rng.choice(conditions)
            return f"(merge {k} ({sub(clock=(*clock, (k, True)))}) ({sub(clock=(*clock, (k, False)))}))"
        if kind == "call" and type == INT and rng.random() < 0.2:
            return f"late({earlier()})"
        if kind == "call" and self.callees and type != BOOL:
            return self.call(type, clock, known, conditions, sub)
        if type == BOOL:
            return rng.choice((f"({sub(INT)} > {sub(INT)})", f"(not {sub()})", f"({sub()} and {sub()})"))
        if type == INT:
            return f"(({sub()} {rng.choice('+-*')} {sub()}) mod 89)"
        form = rng.choice(("({0} - {1})", "reverse({0})", "(({0})[2..4] | ({1})[0..1])", "window({0}, 3)[0]"))
        return form.format(sub(), sub())

    def call(self, type, clock, known, conditions, sub):
        """Calls a wrapper that keeps one result."""
        name = f"{self.rng.choice(self.callees).name}_{'y' if type == INT else 'w'}"
        arguments, draw = ", ".join(sub(kind) for kind in INPUTS.values()), self.rng.random()
        if draw < 0.3 and conditions:
            return f"condact({self.rng.choice(conditions)}, {name}, {arguments}, {sub()})"
        if draw < 0.5:
            return f"(reset {name}({arguments}) every {sub(BOOL)})"
        if draw < 0.7:  # on any clock, faster or slower
            return f"(reset {name}({arguments}) every {self.rng.choice([x for x in known if x.type == BOOL]).name})"
        return f"{name}({arguments})"

    def wrappers(self):
        ports = "; ".join(f"{name}: {type}" for name, type in INPUTS.items())
        head = f"var a, e: int; b: {VECTOR}; let (a, b{', e' * self.is_partial}) = {self.name}(n, c, d, v);"
        head += "" if self.is_partial else " e = n when c;"
        return (
            f"node {self.name}_y({ports}) returns (y: int) {head} y = a + (merge c e 1); tel\n"
            f"node {self.name}_w({ports}) returns (w: {VECTOR}) {head} w = b; tel\n"
        )


def random_program(seed, mistake=None):
    """With one of `MISTAKES`, some node of it is ill clocked."""
    rng, nodes, text = random.Random(seed), [], LATE
    count = rng.randint(0, 2)
    faulty = rng.randint(0, count)
    for i in range(count + 1):
        nodes.append(RandomNode(rng, f"f{i}", list(nodes), i == count, mistake if i == faulty else None))
        text += nodes[-1].text + nodes[-1].wrappers() * (i < count)
    return text


def random_inputs(seed, ticks):
    rng = np.random.default_rng(seed)
    return [
        [
            np.array(rng.integers(-20, 20), np.int32),
            np.array(rng.random() < 0.6),
            np.array(rng.random() < 0.3),
            rng.integers(-5, 6, 5).astype(np.float32),
        ]
        for _ in range(ticks)
    ]
