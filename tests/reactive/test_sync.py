"""The sync level: instances, poison and hyper-period expansion."""

from dataclasses import replace

import numpy as np
import pytest

from frontends import lustre
from midlevel_tosa.verifier import VerificationError
from reactive import sync
from reactive.sync.expansion import ALLOWANCE, GROWTH, size
from reactive.sync.interpreter import SyncInterpreter

ALTERNATING = """
node sense(y: int; n: int) returns (x: int) let x = (y + n) mod 1000; tel
node act(x: int) returns (y: int) let y = (2 * x + 500) mod 1000 + 9; tel
node main(n: int) returns (x: int; y: int)
var odd: bool;
let
  odd = false fby (not odd);
  x = condact(odd, sense, y, n, 1);
  y = condact(not odd, act, 0 fby x, 2);
tel
"""
SUM = "node total(x: int) returns (s: int) let s = x + (0 fby s); tel\n"


def trace(func, program, numbers):
    interpreter = SyncInterpreter(func, program)
    return [[None if y is None else int(y) for y in interpreter.step([np.array(n, np.int32)])] for n in numbers]


def conditionals(func):
    return [op for block in func.blocks for op in block.body if block.guard(op) or op.name in ("sync.merge", "select")]


def test_alternating_tasks_lose_their_conditionals_and_keep_one_variable():
    program = lustre.read(ALTERNATING)
    before = sync.to_sync(program)
    after = sync.expand(before)
    assert conditionals(before) and len(before.blocks[0].carried) == 4
    assert not conditionals(after)
    assert [len(block.carried) for block in after.blocks[after.loop :]] == [1, 1]
    x, y, expected = 1, 2, []
    for n in range(9):
        x, y = ((y + n) % 1000, y) if n % 2 else (x, (2 * (x if n else 0) + 500) % 1000 + 9)
        expected.append([x, y])
    assert trace(before, program, range(9)) == trace(after, program, range(9)) == expected


def test_an_instance_with_memory_is_an_automaton_that_runs_even_when_unheard():
    program = lustre.read(SUM + "node main(n: int) returns (y: int) let y = total(n) when 0(01); tel")
    main = sync.expand(sync.to_sync(program))
    assert [instance.func.name for instance in main.instances()] == ["total"]
    assert trace(main, program, [1, 2, 3, 4, 5]) == [[None], [None], [6], [None], [15]]
    text = sync.to_text(main)
    assert all(f"sync.{word}" in text for word in ("func", "input", "output", "tick", "sync", "inst", "undef"))


def test_an_instance_in_a_feedback_loop_is_inlined():
    late = "node late(x: int) returns (y: int) let y = 1 fby x; tel\n"
    program = lustre.read(late + "node main(n: int) returns (y: int) let y = late(y + n); tel")
    main = sync.to_sync(program)
    assert not main.instances()
    assert trace(main, program, [2, 3, 4]) == [[1], [3], [6]]


def test_computing_with_an_absent_value_is_caught():
    source = "node main(n: int) returns (y: int) var c: bool; let c = n > 0; y = (n when c) * 3; tel"
    main = sync.to_sync(program := lustre.read(source))
    assert trace(main, program, [2, -1]) == [[6], [None]]
    (block,) = main.blocks
    guards = {op: guard for op, guard in block.guards.items() if op.name != "sync.output"}
    with pytest.raises(VerificationError, match="absent"):
        trace(replace(main, blocks=[replace(block, guards=guards)]), program, [-1])


def test_a_period_that_is_too_long_keeps_its_conditional_beside_a_short_one():
    source = """node main(n: int) returns (y, z: int)
    let y = (n * 3) when 0(01); z = (n * 5) when (0^999 1); tel"""
    before = sync.to_sync(program := lustre.read(source))
    after = sync.expand(before)
    assert (len(after.blocks), after.loop) == (3, 1)
    assert trace(after, program, range(1001))[-3:] == [[2994, None], [None, 4995], [3000, None]]


def test_growth_is_limited():
    work = "n"
    for factor in range(2, 22):
        work = f"(({work} * {factor} + n) mod 101)"
    before = sync.to_sync(
        lustre.read(f"node main(n: int) returns (y, z: int) let y = {work}; z = n when (0^39 1); tel")
    )
    after = sync.expand(before)
    assert len(after.blocks) == 1 and size(after) <= GROWTH * size(before) + ALLOWANCE
