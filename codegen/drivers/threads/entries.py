"""Public functions for a tick that is shared among threads. NAME_runtime.c starts them and carries their signals."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from codegen.drivers.calls import Calls
from codegen.drivers.memory import Scratch
from codegen.drivers.step import Entries
from codegen.drivers.threads.jobs import jobs_of
from codegen.drivers.threads.table import table_for
from codegen.kernels.kernel import in_memory
from codegen.loops.expr import WORD, Expr, Member, apply, const, convert, index, load, pointer_to, recast
from codegen.loops.function import Call, Function
from codegen.policy import Policy
from codegen.program import Program, ScheduledJob, hook_prefix
from codegen.targets.description import Target
from codegen.tasks.tree import accesses, walk
from codegen.tasks.views import Buffer
from midlevel_tosa.errors import Refusal
from midlevel_tosa.ir import I32, I64, U8
from reactive.machine import Machine

# Threads that write to one line of the cache slow each other down.
_LINE = 64


def lower_threaded(
    machine: Machine, name: str, target: Target, policy: Policy, threads: int, given: Sequence[Sequence[str]]
) -> Program:
    if target.bare_metal:
        raise Refusal(f"the target {target.name} has no threads", "Leave out --threads, or use --target generic.")
    return _Threaded(machine, name, target, policy, threads, given).program()


class _Threaded(Entries):
    """Each thread has an arena of its own. A buffer that crosses threads keeps its place for the whole tick."""

    def __init__(
        self, machine: Machine, name: str, target: Target, policy: Policy, threads: int, given: Sequence[Sequence[str]]
    ) -> None:
        super().__init__(machine, name, target, policy)
        costs = {job: self.library.cost(job.item) for job in jobs_of(self.tick)}
        self.table = table_for(self.machine, costs, threads, given, target.costs.handover)
        self.blocks = [[job.guarded for job in column] for column in self.table.columns]
        users: defaultdict[Buffer, set[int]] = defaultdict(set)
        for thread, block in enumerate(self.blocks):
            for view, _ in (access for item in walk(block) for access in accesses(item)):
                users[view.buffer].add(thread)
        shared = [buffer for buffer, its in users.items() if len(its) > 1 and buffer.home == "temporary"]
        self.arenas = [Scratch.plan(self.library, block, without=shared) for block in self.blocks]
        offsets = [0]
        for size in [*(arena.nbytes for arena in self.arenas), *(b.nbytes + self.library.overread for b in shared)]:
            offsets.append(offsets[-1] + size + -size % _LINE + _LINE)
        self.starts, self.shared = offsets[:threads], dict(zip(shared, offsets[threads:], strict=False))
        self.scratch_bytes = max(self.scratch_bytes, offsets[-1])
        self.runtime = self.runtime or self.keep("runtime", np.zeros(2, I64))
        for task, offload in self.library.offloads.items():
            offload.queue = next(thread for thread, block in enumerate(self.blocks) if task in walk(block))

    def program(self) -> Program:
        workers = [self.worker(thread) for thread in range(1, len(self.blocks))]
        program = super().program()
        schedule = [[ScheduledJob(job.name, *self.table.times[job]) for job in column] for column in self.table.columns]
        return replace(program, entries=[*workers, *program.entries], schedule=schedule)

    def worker(self, thread: int) -> Function:
        calls = self.entry(*self.inputs, *self.outputs)
        calls.counters[self.frame] = index(calls.f.parameter("frame", WORD))
        self.bind_has_frame(calls, True)
        self.column(calls, thread)
        return calls.f.finish(f"{self.name}_thread{thread}")

    def run_tick(self, calls: Calls) -> None:
        """Until NAME_open has started the threads, the caller's does all the work."""
        f = calls.f
        forked = f.local(I32, "forked")
        ports = [calls.addresses[view.buffer] for view in (*self.inputs, *self.outputs)]
        self.hook(calls, "fork", f.parameters[1], *ports, convert(calls.counters[self.frame], I32), forked)
        for is_forked in f.branch(apply("ne", load(forked, WORD), 0)):
            if not is_forked:
                calls.block(self.tick)
                continue
            own = replace(calls, addresses=dict(calls.addresses), counters=dict(calls.counters), sites=[])
            self.column(own, 0)
            self.hook(calls, "join")

    def column(self, calls: Calls, thread: int) -> None:
        base = Member(pointer_to(U8, True), calls.f.parameters[1], "arena", 0)
        self.arenas[thread].bind(calls, base + self.starts[thread])
        for buffer, offset in self.shared.items():
            calls.addresses[buffer] = recast(base + offset, in_memory(buffer.dtype))
        for job in self.table.columns[thread]:
            for other in self.table.waits[job]:
                self.hook(calls, "wait", const(other, WORD), const(thread, WORD))
            calls.block([job.guarded])
            for other in self.table.signals[job]:
                self.hook(calls, "signal", const(thread, WORD), const(other, WORD))

    def hook(self, calls: Calls, verb: str, *arguments: Expr) -> None:
        symbol = f"{hook_prefix(self.name)}_{verb}"
        calls.f.block.append(Call(symbol, [calls.f.parameters[0], *arguments], external=True))
