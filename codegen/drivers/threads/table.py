"""The schedule table: which thread runs which jobs, in which order, and where one waits for another."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from graphlib import TopologicalSorter
from heapq import heappop, heappush

import numpy as np

from codegen.drivers.threads.jobs import Job
from codegen.tasks.tree import Control
from midlevel_tosa.errors import Refusal
from midlevel_tosa.ir import Array
from reactive.machine import Machine
from reactive.sync.periods import tick_costs


@dataclass
class Table:
    columns: list[list[Job]]
    waits: dict[Job, list[int]]
    """The threads whose next signal a job waits for, once for each time that they are listed."""
    signals: dict[Job, list[int]]
    times: dict[Job, tuple[int, int]]
    """When each starts and ends on the ticks that it runs on, at the latest."""


def table_for(
    machine: Machine, costs: Mapping[Job, int], threads: int, given: Sequence[Sequence[str]], handover: int
) -> Table:
    """List scheduling, longest path first. Times are vectors, with an element for each kind of tick.

    `given` names jobs for each thread. The others go wherever they end soonest. `handover` is the cost of passing
    a result from one thread to another.
    """
    jobs = list(costs)
    pinned, runs = _pinned(jobs, given), _running(machine, jobs)
    columns: list[list[Job]] = [[] for _ in range(threads)]
    free = [np.zeros(len(runs[jobs[0]])) + handover * bool(thread) for thread in range(threads)] if jobs else []
    ends: dict[Job, Array] = {}
    thread_of: dict[Job, int] = {}
    for job in _by_urgency(costs, pinned):

        def end_on(thread: int, job: Job = job) -> Array:
            ready = [ends[need] + handover * (thread_of[need] != thread) for need in job.needs]
            return np.asarray(np.max([free[thread], *ready], axis=0) + costs[job] * runs[job])

        def lateness(thread: int, job: Job = job) -> tuple[float, int]:
            return float((end_on(thread) * runs[job]).max() + handover * bool(thread)), thread

        # The caller's thread collects the result of the step.
        is_callers = isinstance(job.item, Control) and job.item.kind in ("output", "again")
        thread = thread_of[job] = (
            0 if is_callers else pinned[job][1] if job in pinned else min(range(threads), key=lateness)
        )
        ends[job] = free[thread] = end_on(thread)
        columns[thread].append(job)
    latest = {job: int((end * runs[job]).max()) for job, end in ends.items()}
    return Table(
        columns, *_synchronisation(columns), {job: (max(end - costs[job], 0), end) for job, end in latest.items()}
    )


def _pinned(jobs: list[Job], given: Sequence[Sequence[str]]) -> dict[Job, tuple[int, int]]:
    """The row and the thread of each job that a name in the table matches."""
    pinned: dict[Job, tuple[int, int]] = {}
    for thread, patterns in enumerate(given):
        for row, pattern in enumerate(patterns):
            if not (matches := [job for job in jobs if job.name == pattern or fnmatchcase(job.name, pattern)]):
                remedy = "The schedule in NAME.json, from a conversion without --schedule, lists the names."
                raise Refusal(f"the schedule names {pattern!r}, which matches nothing", remedy)
            for job in matches:
                if pinned.setdefault(job, (row, thread))[1] != thread:
                    raise Refusal(f"the schedule puts {job.name} on two threads", "Keep one of them.")
    return pinned


def _running(machine: Machine, jobs: list[Job]) -> dict[Job, Array]:
    """For each kind of tick, whether a job runs. Where the clocks cannot be followed, all may."""
    bits = {guard: 1 << i for i, guard in enumerate(dict.fromkeys(job.guard for job in jobs))}
    found = tick_costs(machine, bits)
    kinds = sorted({tick for frames in found for frame in frames for tick in frame}) if found else [-1]
    return {job: np.array([bool(kind & bits[job.guard]) for kind in kinds]) for job in jobs}


def _by_urgency(costs: Mapping[Job, int], pinned: Mapping[Job, tuple[int, int]]) -> list[Job]:
    """A valid order. Of the jobs that are ready, it takes the one highest in the table, or with most work after it."""
    remaining = dict(costs)
    for job in reversed(list(costs)):
        for need in job.needs:
            remaining[need] = max(remaining[need], costs[need] + remaining[job])
    numbers, jobs, order = {job: i for i, job in enumerate(costs)}, list(costs), []
    sorter, ready = TopologicalSorter({job: job.needs for job in costs}), list[tuple[int, int, int]]()
    sorter.prepare()
    while sorter.is_active():
        for job in sorter.get_ready():
            heappush(ready, (pinned[job][0] if job in pinned else -1, -remaining[job], numbers[job]))
        order.append(jobs[heappop(ready)[2]])
        sorter.done(order[-1])
    return order


def _synchronisation(columns: list[list[Job]]) -> tuple[dict[Job, list[int]], dict[Job, list[int]]]:
    """Only an edge between threads needs any, and not if a later job of the same thread was waited for already.

    So between two threads the waits come in the order of the signals, and one counter can carry them all.
    """
    places = {job: (thread, row) for thread, column in enumerate(columns) for row, job in enumerate(column)}
    waits: dict[Job, list[int]] = {job: [] for job in places}
    signals: dict[Job, list[int]] = {job: [] for job in places}
    for thread, column in enumerate(columns):
        seen = [-1] * len(columns)
        for job in column:
            for other, row in dict(sorted(places[need] for need in job.needs)).items():
                if other != thread and row > seen[other]:
                    seen[other] = row
                    waits[job].append(other)
                    signals[columns[other][row]].append(thread)
    return waits, signals
