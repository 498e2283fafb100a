"""The driver for --frames-per-step: a step runs its frames in blocks, layer by layer. See `planning/blocks/`."""

from codegen.drivers.calls import Calls
from codegen.drivers.memory import Scratch
from codegen.drivers.step import Entries
from codegen.kernels.kernel import in_memory
from codegen.loops.expr import WORD, Expr, const, convert, load
from codegen.planning.blocks.assembly import Assembly, Progress
from codegen.planning.blocks.clocks import clocks_of
from codegen.planning.blocks.dependencies import Dependencies
from codegen.planning.blocks.lines import with_lines
from codegen.planning.blocks.recurrences import with_split_products
from codegen.planning.blocks.sizing import block_ticks, gains, tape_pieces
from codegen.planning.blocks.stages import stages_of
from codegen.planning.blocks.tally import Tally
from codegen.planning.blocks.tapes import tapes_of
from codegen.planning.bufferize import Places
from codegen.planning.turning import turn_narrow
from codegen.policy import Policy
from codegen.program import Program
from codegen.targets.description import Target
from codegen.tasks.tree import Control
from codegen.tasks.views import View
from midlevel_tosa.ir import I32, TensorType
from midlevel_tosa.ops.control import CONDITION
from reactive import lus


class _NoGain(Exception):
    """No layer would take more than one row at once."""


def lower_in_blocks(program: lus.Program, name: str, target: Target, policy: Policy) -> Program | None:
    """None where the ticks had better run one after another."""
    try:
        return _Blocks(machine, name, target, policy).program() if (machine := with_lines(program)) else None
    except _NoGain:
        return None


class _Blocks(Entries):
    """`tick` holds the tasks of a whole block."""

    def plan(self) -> None:
        self.machine = with_split_products(self.machine)
        graph, clocks = Dependencies(self.machine), clocks_of(self.machine)
        if not clocks:
            raise _NoGain
        self.ticks = block_ticks(graph, clocks, self.library.policy)
        stages = stages_of(graph, clocks, self.ticks)
        if not gains(graph, clocks, stages, self.library.policy):
            raise _NoGain
        frame, count = (View.new(TensorType(I32, ()), "input", name) for name in ("frame", "frames"))
        self.progress = Progress(self.frame, frame, count, View.new(CONDITION, "input", "drains"))
        places = Places(self.arguments(self.inputs, self.has_frame), self.outputs, self.counts, self.slots)
        tally = Tally.of(clocks, self.ticks, self.has_frame if self.machine.pacing.flushes else None, self.keep)
        tapes = tapes_of(graph, stages, tally, tape_pieces(self.library.policy), self.keep)
        self.tick = self.optimized(Assembly(graph, stages, tally, tapes, places).tasks(self.progress))
        turn_narrow(self.tick, self.slots, self.library.target, self.library.policy)
        self.scratch = Scratch.plan(self.library, self.tick)
        self.scratch_bytes = self.scratch.nbytes

    def program(self) -> Program:
        program = super().program()
        program.block_ticks = self.ticks
        return program

    def _start(self, calls: Calls, count: Expr) -> None:
        progress, zero = self.progress, const(0, WORD)
        for view, value in ((progress.frame, zero), (progress.count, convert(count, I32)), (progress.again, zero)):
            calls.addresses[view.buffer] = calls.f.local(in_memory(view.dtype), view.buffer.name)
            calls.f.store(calls.address(view), value)

    def run_frames(self, calls: Calls, count: Expr) -> None:
        self._start(calls, count)
        with calls.f.repeat() as goes_on:
            calls.block(self.tick)
            frame, end = (load(calls.address(view), WORD) for view in (self.progress.frame, self.progress.count))
            calls.f.assign(goes_on, frame < end)

    def run_drain(self, calls: Calls) -> None:
        self._start(calls, const(0, WORD))
        calls.counters.pop(self.frame, None)  # the block chooses it
        calls.block([*self.tick, Control("again", sources=[self.progress.again])])
