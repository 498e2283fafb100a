"""Random Lustre programs mean the same at every level. RANDOM_PROGRAMS=500 runs more of them."""

import os

import numpy as np
import pytest

import converter
from converter.execution.loading import compile_c
from frontends import lustre
from midlevel_tosa.verifier import verify
from reactive import sync
from reactive.lus.clocks import ClockError
from reactive.lus.interpreter import ProgramInterpreter
from reactive.machine.interpreter import MachineInterpreter
from reactive.machine.lowering import to_machine
from reactive.sync.interpreter import SyncInterpreter
from tests.reactive.random_programs import MISTAKES, random_inputs, random_program

FIRST, COUNT = int(os.environ.get("FIRST_PROGRAM", 0)), int(os.environ.get("RANDOM_PROGRAMS", 20))
COMPILED_EVERY = int(os.environ.get("COMPILED_EVERY", 5))  # machine code takes longest to build
TICKS = 30
RARE = (48,)  # a merge that is needed only on one side of its own condition


def plain(trace):
    return [[None if x is None else np.asarray(x).tolist() for x in outputs] for outputs in trace]


@pytest.mark.parametrize("seed", sorted({*range(FIRST, FIRST + COUNT), *RARE}))
def test_every_level_gives_the_same_trace(seed, tmp_path):
    text, ticks = random_program(seed), random_inputs(seed, TICKS)
    program = lustre.read(text)
    main = sync.to_sync(program)
    funcs = (main, sync.expand(main))
    for block in (block for top in funcs for func in top.funcs() for block in func.blocks):
        verify(block.graph)
    reference = ProgramInterpreter(program)
    expected = plain(map(reference.step, ticks))
    for runner in (MachineInterpreter(to_machine(program)), *(SyncInterpreter(func, program) for func in funcs)):
        assert plain(map(runner.step, ticks)) == expected, text
    if seed % COMPILED_EVERY and seed not in RARE:
        return
    (path := tmp_path / "p.lus").write_text(text)
    optimize = ("speed", "size")[seed // COMPILED_EVERY % 2]
    step, automaton = (converter.convert(path, style=style, optimize=optimize) for style in ("step", "automaton"))
    looping = compile_c(automaton) if seed // COMPILED_EVERY % 7 == 1 else automaton.load()
    for model in (step.load(), looping):
        trace = []
        for inputs in ticks:
            model.poison()
            trace.append(model.step(*inputs))
        assert plain(trace) == expected, text
    looping.reset()
    assert plain(looping.run(ticks[:11]) + looping.run(ticks[11:])) == expected, text


@pytest.mark.parametrize("seed", range(FIRST, FIRST + COUNT // 2))
def test_an_ill_clocked_variant_is_refused(seed):
    with pytest.raises(ClockError):
        lustre.read(random_program(seed, MISTAKES[seed % len(MISTAKES)]))
