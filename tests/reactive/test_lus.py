"""The dialect, against traces worked out from Lustre's definitions."""

import random

import numpy as np
import pytest

from midlevel_tosa.errors import Location, Refusal
from midlevel_tosa.ir import BOOL, I32, TensorType
from midlevel_tosa.verifier import VerificationError
from reactive.lus import NodeBuilder, Program
from reactive.lus.causality import CausalityError
from reactive.lus.clocks import ClockError
from reactive.lus.words import PeriodicWord
from reactive.machine.checker import check
from reactive.machine.interpreter import MachineInterpreter
from reactive.machine.lowering import to_machine
from tests.reactive.ticks import traces

INT, FLAG = TensorType(I32, ()), TensorType(BOOL, ())
X, C = [3, 5, 7, 11, 13, 17], [0, 1, 0, 1, 1, 0]


def start():
    b = NodeBuilder()
    return b, b.argument(INT, "x"), b.argument(FLAG, "c")


def program(b, *results):
    return Program.of(b.node("main", results))


def run(program, xs=X, cs=C):
    """One list for each output. Both interpreters have to agree on it."""
    ticks = [[np.array(x, I32), np.array(c, BOOL)] for x, c in zip(xs, cs, strict=True)]
    lus, machine = (
        [[None if value is None else value.item() for value in column] for column in zip(*trace, strict=True)]
        for trace in traces(program, ticks)
    )
    assert lus == machine
    return lus


def integrator():
    b = NodeBuilder()
    x, before = b.argument(INT, "x"), b.fby(b.const(100, I32), name="sum")
    b.feed(before, total := b.add(before, x))
    return b.node("integrator", [total])


@pytest.mark.parametrize(
    ("text", "bits"),
    [
        ("1(0)", "10000000"),
        ("(01)", "01010101"),
        ("00(110)", "00110110"),
        ("(0^5 1)", "00000100"),
        ("(1 0^5)", "10000010"),
    ],
)
def test_periodic_clocks(text, bits):
    b, _, _ = start()
    assert str(PeriodicWord.parse(text)) == text
    assert run(program(b, b.periodic(PeriodicWord.parse(text))), [0] * 8, [0] * 8) == [[bit == "1" for bit in bits]]


@pytest.mark.parametrize(("period", "offset"), [(1, 0), (1, 3), (4, 0), (4, 3), (4, 9)])
def test_every(period, offset):
    assert [t for t in range(30) if PeriodicWord.every(period, offset).at(t)] == list(range(offset, 30, period))


@pytest.mark.parametrize("text", ["", "1", "1()", "(2)", "(0)1", "(0^9999999999)"])
def test_bad_words_are_refused(text):
    with pytest.raises(Refusal, match="no periodic clock"):
        PeriodicWord.parse(text)


def test_clocks_of_one_period_share_a_counter_that_wraps():
    b, _, _ = start()
    machine = to_machine(
        program(b, b.periodic(PeriodicWord.every(16000)), b.periodic(PeriodicWord.every(16000, 15999)))
    )
    assert [slot.type for slot in machine.slots] == [INT]
    assert len(machine.step.ops) < 20
    b, _, _ = start()
    assert run(program(b, b.counter(2, lead=1))) == [[0, 1, 2, 1, 2, 1]]


def test_when_and_merge():
    b, x, c = start()
    on, off = b.when(c, x), b.when(c, x, False)
    assert run(program(b, on, off, b.merge(c, b.mul(on, 2), b.const(-1, I32)))) == [
        [None, 5, None, 11, 13, None],
        [3, None, 7, None, None, 17],
        [-1, 10, -1, 22, 26, -1],
    ]


def test_a_slow_fby_is_a_guarded_load_and_store():
    b, x, c = start()
    slow = program(b, *b.instance(integrator(), [b.when(c, x)]))
    assert run(slow) == [[None, 105, None, 116, 129, None]]
    machine = to_machine(slow)
    assert [slot.name for slot in machine.slots] == ["integrator_sum"]
    assert all(machine.guard(op) for op in machine.step.ops)


def test_instances_have_their_own_state():
    (b, x, _), node = start(), integrator()
    assert run(program(b, *b.instance(node, b.instance(node, [x]))))[0][:3] == [203, 311, 426]


def test_a_restart_is_a_store_and_no_select():
    b, x, c = start()
    restarted = program(b, *b.instance(integrator(), [x], c))
    assert run(restarted) == [[103, 105, 112, 111, 113, 130]]
    names = [op.name for op in to_machine(restarted).step.ops if op.name != "const"]
    assert names[:3] == ["step.store", "step.load", "add"]
    assert sorted(names[3:]) == ["step.output", "step.store"]


def test_a_restart_reaches_an_instance_that_sleeps():
    b, x, c = start()
    slow = b.instance(integrator(), [b.when(c, x)], b.pointwise("equal", x, 7))
    assert run(program(b, *slow)) == [[None, 105, None, 111, 124, None]]


def test_a_first_value_that_is_no_constant_is_taken_again_after_a_restart():
    inner = NodeBuilder()
    node = inner.node("first", [inner.fby(inner.argument(INT))])
    b, x, c = start()
    assert run(program(b, *b.instance(node, [x], c))) == [[3, 5, 5, 11, 13, 13]]


def test_a_node_without_inputs_takes_the_clock_of_its_context():
    inner = NodeBuilder()
    node = inner.node("count", [inner.counter(100)])
    b, x, c = start()
    assert run(program(b, b.add(b.when(c, x), *b.instance(node, [])))) == [[None, 5, None, 12, 15, None]]


def test_a_node_can_return_a_slower_stream():
    inner, x, c = start()
    node = inner.node("keep", [inner.when(c, x)])
    b, x, c = start()
    assert run(program(b, b.merge(c, *b.instance(node, [x, c]), b.const(0, I32)))) == [[0, 5, 0, 11, 13, 0]]


def test_feedback_through_a_delay_inside_an_instance():
    inner = NodeBuilder()
    node = inner.node("delay", [inner.fby(inner.const(1, I32), inner.argument(INT))])
    b, x, _ = start()
    y = b.variable(INT, "y")
    b.define(y, *b.instance(node, [b.add(y, x)]))
    assert run(program(b, y)) == [[1, 4, 9, 16, 27, 40]]


def test_delays_can_swap_their_values():
    b, _, _ = start()
    left, right = b.fby(b.const(1, I32)), b.fby(b.const(2, I32))
    b.feed(left, right)
    b.feed(right, left)
    assert run(program(b, left)) == [[1, 2, 1, 2, 1, 2]]


def test_work_that_is_only_sampled_runs_only_then():
    b, x, c = start()
    machine = to_machine(program(b, b.when(c, b.mul(x, x))))
    assert [len(machine.guard(op)) for op in machine.step.ops if op.name == "mul"] == [1]


@pytest.mark.parametrize(
    "equation",
    [
        lambda b, x, c: b.add(x, b.when(c, x)),
        lambda b, x, c: b.add(b.when(c, x), b.when(c, x, False)),
        lambda b, x, c: b.when(c, b.when(c, x)),
        lambda b, x, c: b.merge(c, x, b.when(c, x, False)),
        lambda b, x, c: b.fby(x, b.when(c, x)),
        lambda b, x, c: b.add(x, *b.instance(integrator(), [b.when(c, x)])),
    ],
)
def test_clock_errors_are_located(equation):
    b, x, c = start()
    with b.at(Location("y", "equation")):
        y = equation(b, x, c)
    with pytest.raises(ClockError, match=r"'y'.*clock.*when (not )?c"):
        to_machine(program(b, y))


def test_a_local_clock_cannot_leave_its_node():
    inner = NodeBuilder()
    node = inner.node("odd", [inner.when(inner.periodic(PeriodicWord.parse("(01)")), inner.argument(INT))])
    b, x, _ = start()
    with pytest.raises(ClockError, match="Return that condition"):
        to_machine(program(b, *b.instance(node, [x])))


def test_a_cycle_lists_its_variables():
    b, x, _ = start()
    left, right, apart = (b.variable(INT, name) for name in ("left", "right", "apart"))
    b.define(apart, b.add(left, 1))
    b.define(left, b.add(right, x))
    b.define(right, b.sub(left, 1))
    with pytest.raises(CausalityError, match=r"cycle.* left needs right needs left\."):
        to_machine(program(b, apart))


def test_an_instance_cannot_restart_on_its_own_output():
    b, x, _ = start()
    full = b.variable(FLAG, "full")
    b.define(full, b.pointwise("greater", *b.instance(integrator(), [x], full), 120))
    with pytest.raises(CausalityError, match="full"):
        to_machine(program(b, full))


def test_the_checker_rejects_a_bad_schedule():
    b, x, c = start()
    machine = to_machine(program(b, b.fby(b.const(0, I32), b.when(c, x))))
    load, store, output = (
        next(op for op in machine.step.ops if op.name == f"step.{name}") for name in ("load", "store", "output")
    )
    machine.step.ops = [store, load, output]
    with pytest.raises(VerificationError, match="out of order"):
        check(machine)
    machine.step.ops = [load, store, output]
    del machine.guards[output]
    with pytest.raises(VerificationError, match="may not have been computed"):
        check(machine)


def test_the_interpreter_rejects_a_wrong_input():
    b, x, _ = start()
    with pytest.raises(ValueError, match="expected tensor<i32>"):
        MachineInterpreter(to_machine(program(b, x))).step([np.zeros(2, I32), np.array(True)])


def random_node(rng, depth):
    """Well clocked and causal by construction. Only the main node returns slower streams."""
    b, x, c = start()
    ints, flags, pending = {(): [x]}, {(): [c]}, []

    def pick(clock):
        return b.const(rng.randrange(1, 9), I32) if rng.random() < 0.1 else rng.choice(ints[clock])

    for _ in range(rng.randrange(5, 25)):
        clock = rng.choice(list(ints))
        a, flag, kind = rng.choice(ints[clock]), rng.choice(flags[clock]), rng.randrange(7)
        if kind == 0:
            ints[clock].append(b.pointwise(rng.choice(["add", "sub", "bitwise_xor"]), a, pick(clock)))
        elif kind == 1:
            flags[clock].append(b.pointwise("equal", b.pointwise("bitwise_and", a, rng.choice([1, 2])), 0))
        elif kind == 2:
            word = b.periodic(PeriodicWord.parse(rng.choice(["1(0)", "(01)", "(110)", "0(101)"])))
            flags[clock].append(b.op("logical_xor", word, b.op("logical_xor", flag, flag)))
        elif kind == 3:
            held = b.fby(pick(clock))
            pending.append((held, clock))
            ints[clock].append(b.add(held, a))
        elif kind == 4 and len(clock) < 3:
            for on in (True, False):
                ints.setdefault((*clock, (flag, on)), []).append(b.when(flag, a, on))
                flags.setdefault((*clock, (flag, on)), []).append(b.when(flag, rng.choice(flags[clock]), on))
        elif kind == 5 and clock:
            outer, (flag, _) = clock[:-1], clock[-1]
            ints[outer].append(b.merge(flag, pick((*outer, (flag, True))), pick((*outer, (flag, False)))))
        elif kind == 6 and depth < 2:
            restart = rng.choice([None, rng.choice(flags[rng.choice(list(flags))])])
            ints[clock] += b.instance(random_node(rng, depth + 1), [a, flag], restart)
    for held, clock in pending:
        b.feed(held, pick(clock))
    return b.node("n", [ints[()][-1]] if depth else [values[-1] for values in ints.values()])


@pytest.mark.parametrize("seed", range(150))
def test_machines_behave_as_their_programs(seed):
    rng = random.Random(seed)
    xs, cs = [rng.randrange(-50, 50) for _ in range(24)], [rng.random() < 0.5 for _ in range(24)]
    assert None not in run(Program.of(random_node(rng, 0)), xs, cs)[0]
