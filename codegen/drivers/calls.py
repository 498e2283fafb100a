"""Writes a tree of tasks as calls of kernels.

The `Library` writes each task's kernel once, and shares identical kernels and identical constants. `Calls` writes the
loops, the branches and the calls of one public function, and knows each buffer's address there.
"""

import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace

import numpy as np

from codegen import cost
from codegen.drivers.names import identifier, short_layer
from codegen.kernels import custom, repeats
from codegen.kernels.kernel import Kernel, in_memory, in_register
from codegen.kernels.pointwise.chain import elementwise
from codegen.kernels.rules import KernelRule, rule_for
from codegen.loops.addressing import with_short_offsets
from codegen.loops.expr import INDEX, WORD, Expr, Global, Member, Type, Var, apply, clamp, index, load, pointer_to
from codegen.loops.function import Call, Comment, Function, FunctionBuilder, Let, role_of, statements
from codegen.planning.overwriting import Leads, leads
from codegen.policy import Policy
from codegen.program import Constant, Offload, Site
from codegen.targets.description import Target
from codegen.tasks.tree import Control, Item, Task, walk
from codegen.tasks.views import Buffer, Counter, View
from midlevel_tosa.cost import op_macs
from midlevel_tosa.dims import at
from midlevel_tosa.errors import NOWHERE, Location
from midlevel_tosa.ops.custom import is_kernel

# A kernel that does fewer vector operations than this is merged into the step, where a call would show.
_MAX_INLINED_WORK = 128
_MAX_INLINED_CALLS = 64


@dataclass
class Library:
    """The kernels and constants of one program."""

    name: str
    target: Target
    policy: Policy
    kernels: list[Function] = field(default_factory=list)
    constants: list[Constant] = field(default_factory=list)
    runtime: View | None = None
    offloads: dict[Task, Offload] = field(default_factory=dict)
    _written: dict[Task, tuple[Function, Kernel]] = field(default_factory=dict)
    _functions: dict[str, Function] = field(default_factory=dict)
    _repeatable: dict[Hashable, tuple[Function, Kernel, Task]] = field(default_factory=dict)
    _arrays: dict[tuple[object, bytes], str] = field(default_factory=dict)
    _costs: dict[Task, int] = field(default_factory=dict)
    _inlined: int = 0

    def kernel(self, task: Task) -> tuple[Function, Kernel]:
        if task not in self._written:
            k = Kernel(self.target, self.policy)
            function = self._write(k, task)
            self._inlined += function.inline
            function.inline &= self._inlined <= _MAX_INLINED_CALLS or task.writes[0][1].size == 1
            self._written[task] = function, k
        return self._written[task]

    def _write(self, k: Kernel, task: Task) -> Function:
        rule = rule_for(task.anchor, KernelRule)
        if task.anchor and is_kernel(task.anchor):
            symbol = f"{self.name}_offload_{len(self.offloads)}"
            constant = [view.buffer.data is not None and not view.shifts for view in task.sources]
            self.offloads[task] = Offload.of(task.anchor, symbol, constant)
            custom.call(k, task, symbol, self.runtime)
        elif not rule:
            elementwise(k, task)
        elif write_rest := rule.write(k, task):
            return self._unless_repeated(k, task, write_rest)
        return self._shared(k, task)

    def _unless_repeated(self, k: Kernel, task: Task, write_rest: Callable[[], None]) -> Function:
        """Writing a product takes long, and deep models repeat a few of them many times."""
        key = repeats.signature(k, task)
        if key in self._repeatable:
            function, earlier, its_task = self._repeatable[key]
            repeats.complete(k, task, earlier, its_task)
            return function
        write_rest()
        self._repeatable[key] = self._shared(k, task), k, task
        return self._repeatable[key][0]

    def _shared(self, k: Kernel, task: Task) -> Function:
        if self.target.reach:
            k.block = with_short_offsets(k, k.block, self.target.reach)
        function = k.finish("")
        for call in statements(function.body):
            if isinstance(call, Call) and call.routine:
                call.name = self._routine(call.routine).name
        key = repr(function)
        if key not in self._functions:
            self._functions[key] = self._named(function, task)
            self.kernels.append(self._functions[key])
        return self._functions[key]

    def _routine(self, routine: Function) -> Function:
        key = repr(routine)
        if key not in self._functions:
            self._functions[key] = replace(routine, name=f"{self.name}_{routine.name}_{len(self.kernels)}")
            self.kernels.append(self._functions[key])
        return self._functions[key]

    def _named(self, function: Function, task: Task) -> Function:
        steps = [op.name for op in (task.anchor, *task.chain) if op] or ["copy"]
        if (rule := rule_for(task.anchor, KernelRule)) and rule.label:
            steps[0] = rule.label
        sizes = [view.size for view in task.sources] + [task.writes[0][1].size * len(steps)]
        work = max(*sizes, op_macs(task.anchor) if task.anchor and task.anchor.results else 0)
        return replace(
            function,
            name=f"{self.name}_{steps[0] if task.anchor or task.is_copy else 'pointwise'}_{len(self.kernels)}",
            comment=f"{', '.join(steps)}: {task.writes[0][1].dtype}{list(task.shape)}",
            inline=work <= (_MAX_INLINED_WORK * self.target.lanes if self.policy.unrolls else 1),
        )

    @property
    def overread(self) -> int:
        return max((k.overread for _, k in self._written.values()), default=0)

    def workspaces(self, block: list[Item]) -> dict[Item, list[Buffer]]:
        return {item: self.kernel(item)[1].workspaces for item in walk(block) if isinstance(item, Task)}

    def cost(self, item: Item) -> int:
        """Of one run, by the cost model."""
        if isinstance(item, Control):
            return cost.of_control(self.target, item, self.cost)
        if item not in self._costs:
            self._costs[item] = cost.of_function(self.target, self.kernel(item)[0])
            self._costs[item] += cost.of_launch(self.target, self.offloads[item].op) if item in self.offloads else 0
        return self._costs[item]

    def leads(self, block: list[Item]) -> Leads:
        tasks = [item for item in walk(block) if isinstance(item, Task)]
        return {task: leads(task, slack) for task in tasks if (slack := self.kernel(task)[1].slack) is not None}

    def constant(self, buffer: Buffer, role: str, location: Location) -> Expr:
        """It is named after its first use, such as the "weights" of a layer."""
        assert buffer.data is not None
        data = np.ascontiguousarray(buffer.data, in_memory(buffer.dtype))
        key = data.dtype, data.tobytes()
        if key not in self._arrays:
            words = identifier(f"{short_layer(location.name)} {role}" if location else role)
            self._arrays[key] = f"{self.name}_{words}_{len(self.constants)}"
            comment = f"{role} of {location}" if location else role
            alignment = self.target.alignment if data.nbytes >= self.target.alignment else max(data.itemsize, 4)
            self.constants.append(Constant(self._arrays[key], data, alignment, comment))
        return Global(pointer_to(data.dtype), self._arrays[key])


@dataclass
class Calls:
    """`present` collects the bits of the outputs that were written, and `again` a request for another tick."""

    f: FunctionBuilder
    library: Library
    addresses: dict[Buffer, Expr]
    present: Var | None = None
    again: Var | None = None
    counters: dict[Counter, Expr] = field(default_factory=dict)
    sites: list[Site] = field(default_factory=list)
    is_traced: bool = True
    _layer: str = ""

    def __post_init__(self) -> None:
        self._top = self.f.block

    def address(self, view: View, role: str = "", location: Location = NOWHERE) -> Expr:
        if view.buffer.data is not None and view.buffer not in self.addresses:
            self.addresses[view.buffer] = self.library.constant(
                view.buffer, role or view.buffer.name or "value", location
            )
        pointer = self.addresses[view.buffer] + view.offset
        for counter, stride in view.shifts:
            pointer = pointer + self.counters[counter] * stride
        return pointer

    def block(self, items: list[Item]) -> None:
        for item in items:
            if isinstance(item, Control):
                self.control(item)
                continue
            (function, k), layer = self.library.kernel(item), str(item.location) if item.location else ""
            if layer and layer != self._layer:
                self.f.block.append(Comment(layer))
            self._layer = layer
            named = zip(k.arguments, k.parameters, strict=True)
            arguments = [self.address(view, self._role(item, var), item.location) for view, var in named]
            self.f.block.append(
                call := Call(function.name, arguments, layer=item.location.name if self.is_traced else None)
            )
            self.sites.append(_site(call, item, k))

    def _role(self, task: Task, parameter: Var) -> str:
        written = self.addresses.get(task.writes[0][1].buffer)
        return f"value for {written.name}" if task.is_copy and isinstance(written, Member) else role_of(parameter)

    def control(self, item: Control) -> None:
        f = self.f
        if item.kind == "output":
            assert self.present
            f.assign(self.present, self.present | 1 << item.index)
        elif item.kind == "again":
            assert self.again
            f.assign(self.again, self.condition(item))
        elif item.kind == "choose":
            assert item.counter
            if item.counter not in self.counters:  # declared at the top, as a later branch may read what it chooses
                self.counters[item.counter] = declared = f.fresh("chosen", INDEX)
                self._top.insert(0, Let(declared, index(0), mutable=True))
            chosen = self.counters[item.counter]
            assert isinstance(chosen, Var)
            value = load(self.address(item.sources[0]), Type(in_register(item.sources[0].dtype)))
            f.assign(chosen, index(clamp(value, 0, item.counter.count - 1)))
        elif item.counter:
            turns = index(load(self.address(item.limit), WORD)) if item.limit else item.counter.count
            for turn in f.range(turns, "t"):
                self.counters[item.counter] = turn
                self.block(item.blocks[0])
        elif item.kind == "if":
            for side in f.branch(self.condition(item)):
                self.block(item.blocks[not side])
        else:
            with f.repeat() as goes_on:
                self.block(item.blocks[0])
                f.assign(goes_on, self.condition(item))
                for side in f.branch(goes_on) if item.blocks[1] else ():
                    self.block(item.blocks[1] if side else [])

    def condition(self, item: Control) -> Expr:
        return apply("ne", load(self.address(item.sources[0]), WORD), 0)


def _site(call: Call, task: Task, k: Kernel) -> Site:
    rule, result = rule_for(task.anchor, KernelRule), task.writes[0][1]
    most = rule.most_touched(task) if rule and rule.most_touched else math.inf
    nbytes = 0
    for view in k.arguments:
        if view.buffer not in k.workspaces:
            distinct = math.prod(dim for dim, stride in zip(view.shape, view.strides, strict=True) if stride)
            nbytes += int(min(distinct, view.buffer.size, most)) * view.dtype.itemsize
    macs = at(op_macs(task.anchor), 0) if task.anchor and task.anchor.results else 0
    is_float = (task.sources[0] if task.sources else result).dtype.kind == "f"
    return Site(call, task.location, list(k.arguments), macs, nbytes, is_float, k.candidates, task.rows)
