"""Periods of conditions that no input affects. The reference is the machine's interpreter."""

import numpy as np
import pytest

from frontends import lustre
from midlevel_tosa.interpreter import evaluate
from reactive.machine.interpreter import MachineInterpreter
from reactive.machine.lowering import to_machine
from reactive.sync.periods import tick_costs


def machine_of(equations):
    header = "node main(x: int) returns (y: int) var c: bool; n, k: int;"
    return to_machine(lustre.read(f"{header} let {equations} y = x when c; tel"))


def presence(machine):
    """Whether the output comes, on the ticks of the lead and on those of the cycle."""
    (output,) = (op for op in machine.step.ops if op.name == "step.output")
    found = tick_costs(machine, {machine.guard(output): 1})
    return found and [[bool(tick) for (tick,) in frames] for frames in found]


@pytest.mark.parametrize(
    ("equations", "lead", "cycle"),
    [
        ("k = 0 fby (1 - k); n = 0 fby (if n < 3 then n + 1 else n); c = n > k;", 3, 2),
        ("k = 0; n = 90 fby (if n = 0 then 70 else n - 1); c = n mod 7 = k;", 20, 71),
        ("k = 0 fby ((k + 1) mod 4); n = 0 fby (if k = 0 then (n + 1) mod 50 else n); c = n > 5;", 0, 200),
        ("k = 0 fby ((k + 1) mod 300); n = 0 fby k; c = n > 5;", 1, 300),
        ("k = 0 fby n; n = 1 fby ((n + k) mod 10); c = n > 4;", 0, 60),
        ("k = 0; n = 1 fby ((n * 77 + 7) mod 256); c = n > 99;", 0, 256),
        ("k = 0 fby ((k + 1) mod 3); n = 0 fby (1 - n); c = (-k < 0) xor (n = 0);", 0, 6),
        ("k = 0 fby ((k + 1) mod 4); n = [3, 1, 4, 1][k]; c = n > 2;", 0, 4),
    ],
)
def test_the_period_is_the_shortest_and_tells_each_tick(equations, lead, cycle):
    machine = machine_of(equations)
    first, repeated = presence(machine)
    assert (len(first), len(repeated)) == (lead, cycle)
    interpreter, ticks = MachineInterpreter(machine), first + 2 * repeated
    assert [interpreter.step([np.array(0, np.int32)])[0] is not None for _ in ticks] == ticks


@pytest.mark.parametrize("update", ["n + x", "n + 1", "n * 1103515245 + 12345"])
def test_data_an_endless_count_and_noise_have_no_period(update):
    assert presence(machine_of(f"k = 0; n = 1 fby ({update}); c = n > 5;")) is None


def test_a_long_counter_takes_few_evaluations(monkeypatch):
    calls = []
    monkeypatch.setattr("reactive.sync.simulation.evaluate", lambda *given: calls.append(1) or evaluate(*given))
    _, cycle = presence(machine_of("k = 0; n = 0; c = (0^15999 1);"))
    assert (len(cycle), sum(cycle), cycle[-1]) == (16_000, 1, True)
    assert len(calls) < 100


@pytest.mark.parametrize(
    ("equations", "cycle"),
    [
        ("k = 0; n = 0 fby (n + 7001) mod 16000; c = n = 0;", 16_000),
        (  # k counts on the first tick and on every tenth after it, so it reaches 1000 on tick 9991
            "n = 0 fby (if k = 1000 then 0 else (n + 1) mod 10); c = k = 1000;"
            "k = 0 fby (if k = 1000 then 0 else if n = 0 then k + 1 else k);",
            9992,
        ),
    ],
)
def test_a_long_clock_without_a_stride_has_its_period(equations, cycle):
    first, repeated = presence(machine_of(equations))
    assert (len(first), len(repeated), sum(repeated)) == (0, cycle, 1)


def test_a_clock_that_depends_on_how_floats_round_has_no_period():
    assert presence(machine_of("k = 0; n = 0 fby (1 - n); c = tanh(8.5 * float(n)) < 1.0;")) is None
