"""Multi-rate programs: their values, the compiler's choices, and its refusals."""

import itertools
import re
import sys

import numpy as np
import pytest

import converter
from frontends import lustre
from midlevel_tosa.errors import Refusal
from reactive.lus import printer, reading
from reactive.lus.interpreter import ProgramInterpreter

_ = None


def run(program, ticks):
    """Each output's values when the input counts the ticks."""
    machine = ProgramInterpreter(program)
    steps = [machine.step([np.array(tick, np.int32)]) for tick in range(ticks)]
    return [[None if y is None else int(y) for y in column] for column in zip(*steps, strict=True)]


def node(outputs, equations, variables=""):
    return f"node f(x: int) returns ({outputs})\n{variables and f'var {variables};'}\nlet\n{equations}\ntel"


@pytest.mark.parametrize(
    ("clock", "expression", "expected"),
    [
        ("", "x when [1, 3]", [_, 1, _, _, 4, _, _, 7]),
        ("", "(x when [1, 2]) when [1, 2]", [_, _, _, 3, _, _, _, 7]),
        ("", "delay(2, x when [1, 4])", [_, _, _, 1, _, _, _, 5]),
        (":: [2, 4]", "buffer(x when [0, 4])", [_, _, 0, _, _, _, 4, _]),
        ("", "current(4, -1, x when [2, 4])", [-1, -1, 2, 2, 2, 2, 6, 6]),
        ("", "current(2, -1, x when [3, 4])", [_, -1, _, 3, _, 3, _, 7]),
        (":: [0, 2]", "current?(2, -1, x when [1, 4])", [-1, _, 1, _, 1, _, 5, _]),
        (":: [2, 4]", "(x when [1, 2]) when? 2", [_, _, 1, _, _, _, 5, _]),
        (":: [1, 3]", "0 fby y + 1", [_, 0, _, _, 1, _, _, 2]),
        (":: [1, 3]", "7 when? 3", [_, 7, _, _, 7, _, _, 7]),
        (":: [1, 3]", "0 fby? 7", [_, 7, _, _, 7, _, _, 7]),
        ("", "current(2, 9, 0 fby 1)", [0, 0, 1, 1, 1, 1, 1, 1]),
        ("", "5 fby?3 x", list(range(8))),
    ],
)
def test_operators_give_the_values_of_their_rules(clock, expression, expected):
    program = lustre.read(node(f"y: int {clock}", f"y = {expression};"))
    assert run(program, 8) == [expected]
    assert run(reading.parse(printer.to_text(program), "printed.lus"), 8) == [expected]


def test_a_cycle_of_open_fbys_gets_one_real_delay():
    program = lustre.read(node("a, b: int", "a = 0 fby? b + 1; b = 0 fby? a;"))
    assert sorted(pick.d for pick in program.main.choices.operators) == [0, 1]
    assert set(np.diff(run(program, 6)[0])) == {1}


def test_a_delay_inside_a_called_node_breaks_a_cycle():
    late = "node late(x: int) returns (y: int) let y = 0 fby x; tel\n"
    program = lustre.read(late + node("a: int", "a = 9 fby? late(a) + 1;"))
    assert run(program, 3) == [[1, 2, 3]]


def test_a_cycle_through_two_rates_gets_a_delay():
    program = lustre.read(node("y: int", "y = current?(2, 0, s); s = (y when? 2) + 1;", "s: int"))
    assert run(program, 6) == [[0, 1, 1, 2, 2, 3]]


def test_a_fixed_input_leaves_the_outputs_on_their_clocks():
    text = "node f(x, k: int) returns (y: int) let y = (x + k) when [1, 2]; tel"
    assert run(lustre.read(text, fixed={"k": 10}), 4) == [[_, 11, _, 13]]


def ages(periods, phases, picks):
    """By simulation: how old the input is in the last task of a chain, or None if a rule is broken."""
    made = {tick: tick for tick in range(48)}
    for (m, n), (p, q), d in zip(itertools.pairwise(periods), itertools.pairwise(phases), picks, strict=True):
        source = [(p + k * m) for k in range(48)]
        reads = {q + j * n: j * n // m + d if n >= m else (j - d) // (m // n) for j in range(48 // n)}
        if any(source[k] > tick for tick, k in reads.items() if k >= 0):
            return None
        made = {tick: made[source[k]] for tick, k in reads.items() if k >= 0 and source[k] in made}
    return max(tick - origin for tick, origin in made.items())


@pytest.mark.parametrize("seed", range(25))
def test_choices_match_an_exhaustive_search(seed):
    rng = np.random.default_rng(seed)
    periods = [1, *map(int, rng.choice([2, 4] if seed % 3 else [3, 6], 4 if seed % 3 else 3))]
    costs, bound = [0, *map(int, rng.integers(1, 50, len(periods) - 1))], int(rng.integers(1, 9))
    names, equations = ["x", *(f"t{i}" for i in range(1, len(periods)))], []
    for (m, n), (a, b) in zip(itertools.pairwise(periods), itertools.pairwise(names), strict=True):
        link = f"buffer({a})" if m == n else f"{a} when? {n // m}" if n > m else f"current?({m // n}, -99, {a})"
        equations.append(f"{b} = {link};")
    text = node(f"{', '.join(names[1:])}: int", "\n".join([*equations, f"latency({', '.join(names)}) <= {bound};"]))

    def cost(task):
        return sum(costs[names.index(op.result.name)] for op in task.graph.ops if op.name == "lus.copy")

    def worst(phases):
        return max(sum(c for c, n, p in zip(costs, periods, phases, strict=True) if t % n == p) for t in range(12))

    def allowed(phases):
        options = [range(max(m, n) // min(m, n)) for m, n in itertools.pairwise(periods)]
        found = (ages(periods, phases, picks) for picks in itertools.product(*options))
        return any(age is not None and age <= bound for age in found)

    best = next(filter(allowed, sorted(itertools.product(*map(range, periods)), key=worst)), None)
    if best is None:
        with pytest.raises(Refusal, match="the latency of x"):
            lustre.read(text, cost=cost)
        return
    program = lustre.read(text, cost=cost)
    choices = program.main.choices
    phases = [next(task.phase for task in choices.tasks if name in task.variables) for name in names]
    assert allowed(phases) and worst(phases) == worst(best) == max(choices.loads) and choices.optimal
    outputs = run(program, 36)
    for values, period, phase in zip(outputs, periods[1:], phases[1:], strict=True):
        assert [tick for tick, y in enumerate(values) if y is not None] == list(range(phase, 36, period))
    oldest = max(tick - y for tick, y in enumerate(outputs[-1]) if y not in (None, -99))
    assert oldest == choices.latencies[0].ticks <= bound


def test_a_conflict_lists_only_the_constraints_that_take_part():
    equations = "a = x when [1, 4];\nother = x when? 2;\ny = buffer(a);\nlatency(a, y) <= 1;"
    with pytest.raises(Refusal) as refusal:
        lustre.read(node("y: int :: [3, 4]; other: int", equations, "a: int"), "p.lus")
    assert sorted(re.findall(r"p\.lus:\d+:\d+", str(refusal.value))) == ["p.lus:1:32", "p.lus:4:7", "p.lus:7:1"]


@pytest.mark.parametrize(
    ("outputs", "equations", "words"),
    [
        ("y: int", "y = x + (x when? 2);", "would be both 1 and 2"),
        ("y: int", "y = current(2, 0, x);", "1/2 of a tick"),
        ("y, z: int", "y = x when? 2; z = x when? 3;", "not harmonic"),
        ("y: int", "y = delay(1, x when [1, 2]);", "must stay below 2"),
        ("y: int", "y = x when [2, 2];", "the index cannot be 2"),
        ("y: int", "y = (x when? 100) when? 100;", "over the limit"),
        ("y: int", "y = current(2, 0, y when [0, 2]);", "causality.*y needs y"),
        ("y: int", "y = 0 fby? y; latency(y, y) <= 0;", "causality"),
        ("y: int", "y = current(2, x, x when? 2);", "first value"),
        ("y: int", "y = (pre x) when? 2;", "initialisation"),
        ("y: int", "y = (x when (x > 0)) when? 2;", "clock mismatch"),
        ("y: int :: [0, 2]", "y = 1;", "constant"),
        ("y, z: int", "y = x; z = y; latency(x, z) <= 1;", "no equation that reads x"),
        ("y: int", "y = x when (01); latency(x, y) <= 1;", "under a condition"),
        ("y: int", "y = buffer(x, x);", r"Write buffer\(x\)"),
    ],
)
def test_mistakes_are_refused_with_their_place(outputs, equations, words):
    with pytest.raises(Refusal, match=words) as refusal:
        lustre.read(node(outputs, equations), "p.lus")
    assert re.search(r"p\.lus:\d+:\d+", str(refusal.value))


def test_a_missing_solver_names_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "highspy", None)
    assert run(lustre.read(node("y: int", "y = x;")), 2) == [[0, 1]]
    with pytest.raises(Refusal, match=r"tosa-convert\[schedule\]"):
        lustre.read(node("y: int", "y = x when? 2;"))


def test_compiled_code_and_its_description_follow_the_clocks(tmp_path):
    equations = "a = delay(2, x when [1, 4]); b = current?(2, -1, a); c = 0 fby? c + b;"
    (tmp_path / "p.lus").write_text(node("a: int; b: int :: [1, 2]; c: int", equations))
    conversion = converter.convert(tmp_path / "p.lus", verify_ir=True)
    assert [(y["period"], y["first_tick"]) for y in conversion.manifest["outputs"]] == [(4, 4), (2, 2), (2, 2)]
    assert [(x["operator"], x["d"]) for x in conversion.manifest["phases"][0]["operators"]] == [
        ("current?", 1),
        ("fby?", 1),
    ]
    assert "[3, 4] for a" in conversion.summary and "d = 1 for the `fby?` of c" in conversion.summary
    step = conversion.load().step
    assert [step(np.int32(tick))[2] for tick in range(10)] == [_, 0, _, -1, _, 0, _, 1, _, 6]
