"""Public functions whose work lags behind their inputs.

Each step queues its inputs, goes on with the queued work for as long as its allowance lasts, and hands out the outputs
of the step that came a fixed number before. Whatever lives from one piece of work to the next is part of the state.
"""

from dataclasses import replace

import numpy as np

from codegen.drivers.calls import Calls
from codegen.drivers.memory import Scratch
from codegen.drivers.spread.allowance import Workload
from codegen.drivers.spread.pieces import Cutter, Piece
from codegen.drivers.step import Entries
from codegen.loops.expr import (
    FLAG,
    MASK_BITS,
    WORD,
    Expr,
    Var,
    apply,
    const,
    convert,
    index,
    load,
    recast,
    select,
)
from codegen.loops.function import Function
from codegen.policy import Policy
from codegen.program import Program, Spread
from codegen.targets.description import Target
from codegen.tasks.tree import Control, Item, Task, walk
from codegen.tasks.views import Counter, View
from midlevel_tosa.errors import Refusal
from midlevel_tosa.ir import BOOL, I32, I64, U8
from reactive.machine import Machine

# Pieces are about this share of the mean step, or one kernel call if that is more.
_GRAIN = 1 / 16


def lower_spread(machine: Machine, name: str, target: Target, policy: Policy, most_delay: int) -> Program:
    """Outputs come up to `most_delay` steps later: as few as bring the worst step down as far as it will go."""
    plain = Entries(machine, name, target, policy)
    grain = round(_workload(plain, Cutter(plain.library.cost)).mean * _GRAIN)
    work = _workload(plain, Cutter(plain.library.cost, grain))
    allowance, delay = work.best(most_delay)
    before, after = (costs[-work.period :] for costs in (work.steps.tolist(), work.spread(allowance, delay)))
    entries = _Lagging(machine, name, target, policy, delay, grain) if delay else plain
    if isinstance(entries, _Lagging):
        entries.allowance = _workload(entries, entries.cutter).best(delay)[0]
    entries.any_count = False  # the delay is a number of whole steps
    program = entries.program()
    outputs = [replace(port, first_tick=port.first_tick + delay) for port in program.outputs]
    return replace(program, outputs=outputs, spread=Spread(delay, before, after))


def _workload(entries: Entries, cutter: Cutter) -> Workload:
    if (work := Workload.of(entries.machine, cutter.cut(entries.tick))) is None:
        problem = "the work of each step is not known beforehand, as its clocks depend on the data or seldom repeat"
        raise Refusal(problem, "Leave out --max-latency.")
    return work


class _Lagging(Entries):
    """The queue's `depth` is one place for each step whose outputs have not been handed out, the newest included."""

    def __init__(self, machine: Machine, name: str, target: Target, policy: Policy, delay: int, grain: int) -> None:
        self.depth, self.grain, self.allowance = delay + 1, grain, 0
        super().__init__(machine, name, target, policy)

    def plan(self) -> None:
        def queue(name: str, like: View, fill: int = 0) -> View:
            return self.keep(f"queued_{name}", np.full((self.depth, *like.shape), fill, like.dtype))

        def working(queues: list[View]) -> list[View]:
            return [view.element(self.working) for view in queues]

        self.newest, self.working = Counter(self.depth), Counter(self.depth)
        self.queued_inputs = [queue(view.buffer.name, view) for view in self.inputs]
        self.queued_outputs = [queue(view.buffer.name, view) for view in self.outputs]
        self.queued_counts = {i: queue(f"frames{i}", view) for i, view in self.counts.items()}
        self.queued_has_frame = queue("has_frame", self.has_frame, 1)
        self.queued_bits = queue("bits", View.of(np.zeros((), I32)))
        self.working_counts = {i: view.element(self.working) for i, view in self.queued_counts.items()}
        inputs, has_frame = working(self.queued_inputs), self.queued_has_frame.element(self.working)
        self.tick = self.tasks(inputs, has_frame, working(self.queued_outputs), self.working_counts)
        self.cutter = Cutter(self.library.cost, self.grain)
        self.scratch, self.scratch_bytes = Scratch.plan(self.library, self.tick, lasting=True), 0
        self.arena = self.keep("arena", np.zeros(max(self.scratch.nbytes // 8, 1), I64))
        counters = [item.counter for item in walk(self.tick) if isinstance(item, Control) and item.counter]
        self.kept = [self.newest, self.working, self.frame, *counters]
        self.progress = self.keep("progress", np.zeros(len(self.kept) + 4, I32))

    def step(self) -> Function:
        calls = self.entry(*self.inputs, *self.outputs)
        bits, _ = _QueueStep(self, calls).run(self.inputs, self.allowance)
        self.sites = calls.sites
        return calls.f.finish(f"{self.name}_step", self.within_limit(calls, bits, const(self.frame.count, WORD)))

    def flush(self) -> Function:
        """Queues steps without a frame, which do what a plain flush does, until the oldest has outputs or is one."""
        calls = self.entry(*self.outputs)
        result = calls.f.variable(const(0, MASK_BITS), "result")
        with calls.f.repeat() as goes_on:
            bits, had_frame = _QueueStep(self, calls).run(None, 0)
            calls.f.assign(result, bits)
            calls.f.assign(goes_on, had_frame & apply("eq", result, 0))
        return calls.f.finish(f"{self.name}_flush", result)


class _QueueStep:
    """Writes one step: queue the inputs, work, and hand out the oldest outputs. Progress is in variables meanwhile."""

    def __init__(self, entries: _Lagging, calls: Calls) -> None:
        self.entries, self.calls, self.f = entries, calls, calls.f
        entries.scratch.bind(calls, recast(calls.address(entries.arena), U8))
        self.saved: list[Var] = []
        self.piece, self.waiting = self.restored("piece"), self.restored("waiting")
        self.present = calls.present = self.f.variable(convert(self.word(), MASK_BITS.dtype), "present")
        self.saved.append(self.present)
        self.again = calls.again = self.f.variable(apply("ne", self.word(), 0), "again")
        self.saved.append(self.again)
        self.counters = {counter: self.restored("turn") for counter in entries.kept}
        calls.counters = dict(self.counters)

    def word(self) -> Expr:
        return load(self.calls.address(self.entries.progress) + len(self.saved), WORD)

    def restored(self, name: str) -> Var:
        self.saved.append(self.f.variable(index(self.word()), name))
        return self.saved[-1]

    def advance(self, counter: Counter) -> Expr:
        """Counts round, and tells whether it came back to 0."""
        turn = self.counters[counter]
        self.f.assign(turn, select(turn < counter.count - 1, turn + 1, 0))
        return apply("eq", turn, 0)

    def run(self, inputs: list[View] | None, allowance: int) -> tuple[Expr, Expr]:
        """Gives the bits of the outputs that it hands out, and whether their step had a frame."""
        e, f, calls = self.entries, self.f, self.calls
        given = inputs or [View.of(np.zeros((1,) * len(v.shape), v.dtype)).broadcast(v.shape) for v in e.inputs]
        pairs = zip(
            [*given, View.of(np.array(inputs is not None, BOOL))], [*e.queued_inputs, e.queued_has_frame], strict=True
        )
        calls.block([Task.copy(source, queue.element(e.newest)) for source, queue in pairs])
        f.assign(self.waiting, self.waiting + 1)
        self.work(allowance)
        self.advance(e.newest)  # to the oldest
        for i, var in enumerate(self.saved):
            word = select(var, const(1, WORD), 0) if var.type == FLAG else convert(var, I32)
            f.store(calls.address(e.progress) + i, word)
        bits = f.let(convert(load(calls.address(e.queued_bits.element(e.newest)), WORD), MASK_BITS.dtype), "bits")
        for i, (queue, output) in enumerate(zip(e.queued_outputs, e.outputs, strict=True)):
            copies: list[Item] = [Task.copy(queue.element(e.newest), output)]
            copies += [Task.copy(e.queued_counts[i].element(e.newest), e.counts[i])] if i in e.counts else []
            for is_written in f.branch(apply("ne", bits & 1 << i, 0)):
                calls.block(copies if is_written else [])
        return bits, self.has_frame(e.newest)

    def has_frame(self, place: Counter) -> Expr:
        return apply("ne", load(self.calls.address(self.entries.queued_has_frame.element(place)), WORD), 0)

    def work(self, allowance: int) -> None:
        """Piece 0 begins a queued step, and the piece after the tick's ends a tick."""
        f, pieces = self.f, self.entries.cutter.pieces
        # Costs are counted in a unit with which the whole queue's work fits an index.
        unit = 1 + (self.entries.allowance * self.entries.depth >> self.calls.library.target.pointer_bits - 2)
        room = f.variable(index(allowance // unit), "room")
        with f.repeat() as goes_on:
            f.assign(goes_on, const(False, FLAG))
            for position, piece in enumerate([Piece(), *pieces, Piece()]):
                may_run = (room >= piece.cost // unit) | (self.waiting >= self.entries.depth)
                here = apply("eq", self.piece, position)
                for runs in f.branch(here & may_run if piece.cost else here):
                    if not runs:
                        continue
                    f.assign(self.piece, index(position + 1))
                    if position == 0:
                        self.begin(len(pieces) + 1)
                    elif position > len(pieces):
                        self.end(goes_on)
                    else:
                        f.assign(room, room - piece.cost // unit)
                        self.one(piece, goes_on)

    def one(self, piece: Piece, goes_on: Var) -> None:
        f, destination, control = self.f, index(piece.destination + 1), piece.control
        self.calls.block(piece.items)
        self.calls.counters |= self.counters  # a whole loop within the piece had a counter of its own
        if piece.kind == "jump":
            f.assign(self.piece, destination)
        elif piece.kind == "unless" and control:
            f.assign(self.piece, select(self.calls.condition(control), self.piece, destination))
        elif piece.kind == "turn" and control and control.counter:
            for is_last in f.branch(self.advance(control.counter)):
                if not is_last:
                    f.assign(self.piece, destination)
                    f.assign(goes_on, const(True, FLAG))

    def begin(self, end: int) -> None:
        e, f = self.entries, self.f
        f.assign(self.present, const(0, MASK_BITS))
        for count in e.working_counts.values():
            f.store(self.calls.address(count), const(0, WORD))
        if not e.machine.pacing.flushes:
            f.assign(self.again, const(False, FLAG))
            f.assign(self.piece, select(self.has_frame(e.working), self.piece, end))

    def end(self, goes_on: Var) -> None:
        e, f, bits = self.entries, self.f, self.present | 0
        for i, count in e.working_counts.items():
            bits = bits | select(load(self.calls.address(count), WORD) > 0, const(1 << i, MASK_BITS), 0)
        bits, has_frame = f.let(bits, "written"), f.let(self.has_frame(e.working), "has_frame")
        f.assign(self.piece, index(1))
        f.assign(goes_on, const(True, FLAG))
        for drains in f.branch(self.again & (has_frame | apply("eq", bits, 0))):
            if drains:
                continue
            is_last = f.variable(const(True, FLAG), "is_last")
            for counts in f.branch(has_frame) if e.frame.count > 1 else ():
                if counts:
                    f.assign(is_last, self.advance(e.frame))
            for is_over in f.branch(is_last):
                if is_over:
                    f.store(self.calls.address(e.queued_bits.element(e.working)), convert(bits, I32))
                    self.advance(e.working)
                    f.assign(self.waiting, self.waiting - 1)
                    f.assign(self.piece, index(0))
                    f.assign(goes_on, self.waiting > 0)
