"""Orders independent tasks so that the most memory in use at once is least.

If two branches each expand their input to a large tensor and then reduce it, running both expansions first keeps two
large tensors live. Finishing one branch before starting the other keeps one. A beam search looks for such orders.
"""

from collections import Counter, defaultdict
from itertools import groupby, islice

from codegen.tasks.tree import Control, Item, Task, accesses, walk
from codegen.tasks.views import Buffer

# The search keeps this many partial orders, and leaves longer runs of tasks as they are.
_BEAM, _MAX_TASKS = 24, 400
# Each order goes on with one of the first few tasks that are ready, however wide the graph is.
_CHOICES = 16


def reorder(block: list[Item]) -> None:
    uses = Counter(view.buffer for item in walk(block) for view, _ in accesses(item))
    for items in [block, *(inner for item in walk(block) if isinstance(item, Control) for inner in item.blocks)]:
        runs = [(is_task, list(run)) for is_task, run in groupby(items, lambda item: isinstance(item, Task))]
        items[:] = [
            i for is_task, run in runs for i in (_best(run, uses) if is_task and len(run) <= _MAX_TASKS else run)
        ]


def _best(tasks: list[Item], uses: Counter[Buffer]) -> list[Item]:
    """Sets of tasks are bit masks. The given order stays unless another is better."""
    writers: defaultdict[Buffer, int] = defaultdict(int)
    users: defaultdict[Buffer, int] = defaultdict(int)
    needs, inputs, here = [0] * len(tasks), set[Buffer](), Counter[Buffer]()
    for i, task in enumerate(tasks):
        for view, writes in accesses(task):
            needs[i] |= (users if writes else writers)[view.buffer] & ~(1 << i)
            inputs |= {view.buffer} if not writes and not users[view.buffer] else set()
            users[view.buffer] |= 1 << i
            writers[view.buffer] |= writes << i
            here[view.buffer] += 1
    touched = [{view.buffer for view, _ in accesses(task) if view.buffer.home == "temporary"} for task in tasks]

    def after(done: int, peak: int, live: int, i: int) -> tuple[int, int]:
        live += sum(b.nbytes for b in touched[i] if not users[b] & done and b not in inputs)
        ended = [b for b in touched[i] if not users[b] & ~done & ~(1 << i) and (here[b] == uses[b] or b in inputs)]
        return max(peak, live), live - sum(b.nbytes for b in ended)

    given = 0, 0
    beam: dict[int, tuple[int, int, tuple[int, ...]]] = {0: (0, 0, ())}
    for step in range(len(tasks)):
        given, longer = after((1 << step) - 1, *given, step), dict[int, tuple[int, int, tuple[int, ...]]]()
        for done, (peak, live, order) in beam.items():
            ready = (i for i, need in enumerate(needs) if not done >> i & 1 and not need & ~done)
            for i in islice(ready, _CHOICES):
                state = (*after(done, peak, live, i), (*order, i))
                longer[done | 1 << i] = min(state, longer.get(done | 1 << i, state))
        beam = dict(sorted(longer.items(), key=lambda entry: entry[1])[:_BEAM])
    ((peak, _, order),) = beam.values()
    return [tasks[i] for i in order] if peak < given[0] else tasks
