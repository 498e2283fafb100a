"""Makes the tasks of one block from its stages. Each stage is lowered as a little machine or graph of its own."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import numpy as np

from codegen.planning.blocks.batching import Batch
from codegen.planning.blocks.clocks import Clock
from codegen.planning.blocks.dependencies import Dependencies
from codegen.planning.blocks.stages import Stage, Stages
from codegen.planning.blocks.tally import Cursor, Tally, chosen, computed
from codegen.planning.blocks.tapes import Tape
from codegen.planning.bufferize import Places, graph_tasks, step_tasks
from codegen.tasks.tree import Control, Item, Rows, Task, walk
from codegen.tasks.views import Counter, View
from midlevel_tosa.builder import Builder
from midlevel_tosa.errors import NOWHERE, Location
from midlevel_tosa.ir import Graph, Operation, Value, ancestors
from midlevel_tosa.ops import Trait, behind_views, has
from midlevel_tosa.ops.control import CONDITION
from reactive.machine import Slot


@dataclass(frozen=True)
class Progress:
    """Scalars of the caller's. A block takes frames from `frame` on, up to `count`, and moves `frame` past them.

    `position` is the counter by which the tick's arguments lie in the inputs. `again` is what the last tick asked.
    """

    position: Counter
    frame: View
    count: View
    again: View


@dataclass(frozen=True)
class _Stack:
    clock: Clock
    view: View


class Assembly:
    """Stages are written from the last to the first loop, as each must know which of its values the later ones read."""

    def __init__(
        self, graph: Dependencies, stages: Stages, tally: Tally, tapes: dict[Value, Tape], places: Places
    ) -> None:
        self.graph, self.machine, self.tally, self.tapes, self.places = graph, graph.machine, tally, tapes, places
        self.control, self.stages = stages.control, [part for stage in stages.others for part in _cut_at_lines(stage)]
        self.order = {op: number for number, op in enumerate(self.machine.step.ops)}
        self.homes = {value: stage for stage in self.stages for op in stage.ops for value in op.results}
        self.stacks: dict[Value, _Stack] = {}

    def tasks(self, progress: Progress) -> list[Item]:
        blocks = [self._loop(stage) if stage.is_loop else self._at_once(stage) for stage in reversed(self.stages)]
        blocks += [self._first_loop(progress), *(tape.prepare() for tape in self.tapes.values())]
        return [item for block in reversed(blocks) for item in block]

    def _rows(self, clock: Clock) -> int:
        return clock.rows(self.tally.most_ticks)

    def _stack(self, value: Value) -> _Stack:
        """The inputs and the first loop's values have a row for every tick."""
        if value not in self.stacks:
            clock = self.homes[value].clock if value in self.homes else self.tally.clocks[()]
            type = replace(value.type, shape=(self._rows(clock), *value.shape))
            self.stacks[value] = _Stack(clock, View.new(type, name=value.name))
        return self.stacks[value]

    def _row(self, value: Value, cursor: Cursor) -> View:
        if value in self.tapes:
            return self.tapes[value].window(cursor)
        stack = self._stack(value)
        return stack.view.element(cursor.row_on(stack.clock))

    def _for_each_row(self, clock: Clock, write: Callable[[Cursor], list[Item]]) -> Control:
        cursor = Cursor(self.tally, clock, Counter(self._rows(clock)), [])
        body = write(cursor)
        return Control("for", [cursor.block + body], counter=cursor.row, limit=self.tally.rows(clock))

    def _loop(self, stage: Stage) -> list[Item]:
        def turn(cursor: Cursor) -> list[Item]:
            results = [value for op in stage.ops for value in op.results if value in self.stacks]
            return self._tick(stage.ops, results, cursor, lambda value: self._row(value, cursor))

        return [self._for_each_row(stage.clock, turn)]

    def _tick(
        self, ops: list[Operation], results: list[Value], cursor: Cursor, find: Callable[[Value], View]
    ) -> list[Item]:
        """These operations on one tick. `results` go into their stacks, and `find` gives what others have made."""
        machine, own = self.machine, set(ops)

        def needs(op: Operation) -> list[Value]:
            return [*op.operands, *(condition for condition, _ in machine.guard(op))]

        def is_made_here(value: Value) -> bool:
            return value.op in own or value in self.graph.fixed or has(value.op, Trait.VIEW)

        wanted = [*results, *(value for op in ops for value in needs(op))]
        values = ancestors(wanted, lambda value: needs(value.op) if value.op and is_made_here(value) else [])
        own.update(value.op for value in values if value.op and is_made_here(value))
        step, guards, slots = Graph(), dict(machine.guards), dict(self.places.slots)
        stores: dict[Operation | None, list[Operation]] = {}
        for value in results:
            slot = Slot(value.name, np.broadcast_to(np.zeros((), value.dtype), value.type.static_shape))
            slots[slot] = self._stack(value).view.element(cursor.row)
            store = Operation("step.store", [value], {"slot": slot}, [], _where(value))
            guards[store] = machine.guard(value.op) if value.op else ()
            stores.setdefault(value.op, []).append(store)
        step.ops = stores.get(None, [])
        step.ops += [item for op in sorted(own, key=self.order.__getitem__) for item in (op, *stores.get(op, []))]
        read = (value for op in step.ops for value in (*op.operands, *(clock for clock, _ in guards.get(op, ()))))
        step.arguments = [value for value in dict.fromkeys(read) if value.op not in own]
        places = replace(self.places, arguments=[*map(find, step.arguments)], slots=slots)
        return step_tasks(replace(machine, step=step, guards={op: guards.get(op, ()) for op in step.ops}), places)

    def _first_loop(self, progress: Progress) -> list[Item]:
        """Takes ticks until the frames or the rows run out. A flush takes one."""
        tally, turn, goes_on = self.tally, list[Item](), View.new(CONDITION)
        done, arguments = tally.count(()), dict(zip(self.machine.step.arguments, self.places.arguments, strict=True))
        turn.append(Control("choose", sources=[progress.frame], counter=progress.position))
        cursor = Cursor(tally, tally.clocks[()], chosen(turn, done, tally.most_ticks), turn)
        notes = tally.note(cursor.row, lambda condition: self._row(condition, cursor))
        for op in (op for op in self.control if op.name == "step.again"):
            notes.append(Task.copy(self._row(op.operands[0], cursor), progress.again))
        ops = [op for op in self.control if op.name != "step.again"]
        turn += self._tick(
            ops, [value for value in self.stacks if value not in self.homes], cursor, arguments.__getitem__
        )

        def next_frame(b: Builder, frame: Value, again: Value) -> Value:
            return b.op("select", again, frame, b.add(frame, 1))

        def has_more(b: Builder, frame: Value, count: Value, has_room: Value) -> Value:
            return b.op("logical_and", b.op("greater", count, frame), has_room)

        turn += notes + computed(next_frame, progress.frame, progress.again, into=progress.frame)
        turn += tally.has_room(goes_on) + computed(has_more, progress.frame, progress.count, goes_on, into=goes_on)
        return [*tally.start(), Control("while", [turn, []], [goes_on]), *tally.finish()]

    def _at_once(self, stage: Stage) -> list[Item]:
        block, views, rows = list[Item](), list[View](), self._rows(stage.clock)

        def bring(value: Value) -> Value:
            views.append(
                self._fixed(value, block) if value in self.graph.fixed else self._all_rows(value, stage.clock, block)
            )
            batch.graph.arguments.append(Value(views[-1].type, name=value.name))
            return batch.graph.arguments[-1]

        batch, lines = Batch(rows, self.graph.fixed, bring), [op for op in stage.ops if op.name == "step.line"]
        ops = [op for op in stage.ops if op not in lines]
        for op in ops:
            batch.add(op)
        kept = [value for op in ops for value in op.results if value in self.stacks]
        batch.graph.results = [batch.stacked(value) for value in (*kept, *(line.operands[0] for line in lines))]
        work: list[Item] = []
        results = graph_tasks(batch.graph, views, work)
        work += [Task.copy(view, self.stacks[x].view, _where(x)) for x, view in zip(kept, results, strict=False)]
        for task in (item for item in walk(work) if isinstance(item, Task)):
            task.rows = Rows(self.tally.rows(stage.clock), rows)
        for line, chunks in zip(lines, results[len(kept) :], strict=True):
            work += self.tapes[line.result].append(chunks)
        return block + work

    def _fixed(self, value: Value, block: list[Item]) -> View:
        ops = sorted({source.op for source in ancestors([value]) if source.op}, key=self.order.__getitem__)
        return graph_tasks(Graph([], ops, [value]), [], block)[0]

    def _all_rows(self, value: Value, clock: Clock, block: list[Item]) -> View:
        """Its stack on this clock. Rows that do not lie evenly are gathered."""
        if value in self.tapes:
            if windows := self.tapes[value].windows(clock, block):
                return windows
        elif clock.is_start_of(self._stack(value).clock):
            return self._stack(value).view.sliced(0, 0, self._rows(clock))
        stack = View.new(replace(value.type, shape=(self._rows(clock), *value.shape)), name=value.name)

        def gather(cursor: Cursor) -> list[Item]:
            return [Task.copy(self._row(value, cursor), stack.element(cursor.row), _where(value))]

        block.append(self._for_each_row(clock, gather))
        return stack


def _cut_at_lines(stage: Stage) -> Iterable[Stage]:
    """A tape is read only once it has its new rows, so a run ends before the first operation that reads one of its."""
    part, lines = replace(stage, ops=[]), set[Value]()
    for op in stage.ops:
        if not lines.isdisjoint(map(behind_views, op.operands)):
            yield part
            part, lines = replace(stage, ops=[]), set()
        part.ops.append(op)
        lines.update(op.results if op.name == "step.line" else ())
    yield part


def _where(value: Value) -> Location:
    return value.op.location if value.op else NOWHERE
