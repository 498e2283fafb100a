"""The compiler's passes, in order. Models, Lustre programs and their imports all go through this list."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from codegen import targets
from codegen.drivers.checksum import with_checksum
from codegen.drivers.step import lower
from codegen.drivers.subnormals import with_subnormals_flushed
from codegen.policy import Policy
from codegen.program import Program
from codegen.targets.description import Target
from converter.options import Options
from converter.pipeline.compiled import Quantized
from converter.pipeline.pruning import pruned
from converter.pipeline.views import stream_options
from converter.pipeline.watching import watch
from frontends.outputs import named
from midlevel_tosa.errors import Refusal
from midlevel_tosa.ir import Graph
from midlevel_tosa.model import Model
from midlevel_tosa.ops.custom import is_kernel
from midlevel_tosa.passes import optimize
from midlevel_tosa.passes.angles import exact_angles
from midlevel_tosa.passes.compression import compress_weights, compressible
from midlevel_tosa.passes.hoisting import hoist_from_scans
from midlevel_tosa.passes.parallel import to_recurrent
from midlevel_tosa.passes.rolling import roll_loops
from midlevel_tosa.passes.straightening import straighten
from reactive import sync
from reactive.lockstep import with_lockstep
from reactive.machine import Machine
from reactive.machine.lowering import to_machine
from reactive.rings import Room, shifts_to_rings
from reactive.streaming import Mode, Streamed, to_program
from reactive.streaming.selection import Selection, select
from reactive.sync.ir import Func
from reactive.sync.periods import timed_outputs


@dataclass
class Unit:
    """What is being compiled. Each pass reads some of these levels, and sets or replaces one."""

    options: Options
    model: Model
    policy: Policy
    narrowed: int = 0
    quantized: Quantized | None = None
    shifting: Streamed | None = None
    selection: Selection | None = None
    streamed: Streamed = field(init=False)
    machine: Machine = field(init=False)
    automaton: Func = field(init=False)
    program: Program = field(init=False)

    @property
    def target(self) -> Target:
        return targets.resolve(self.options.target)

    def rewritten(self, graph: Graph) -> Model:
        """The layers' results are those of the imported graph, so they go."""
        self.model = replace(self.model, graph=graph, layers=[])
        return self.model


@dataclass(frozen=True)
class Pass:
    name: str
    run: Callable[[Unit], object]
    """Gives the IR that it has made, to be dumped and verified."""
    applies: Callable[[Unit], object] = lambda unit: True


def _on_graph(rewrite: Callable[[Graph], Graph]) -> Callable[[Unit], Model]:
    return lambda unit: unit.rewritten(rewrite(unit.model.graph))


def _recur(unit: Unit) -> Model:
    return unit.rewritten(to_recurrent(unit.model.graph, overlapping=bool(unit.options.hop)))


def _select(unit: Unit) -> Model:
    """A value that is no longer an output may now be folded away."""
    unit.selection = select(unit.model, named(unit.model.outputs, unit.options.only), stream_options(unit.options))
    unit.model = unit.selection.model
    return unit.rewritten(optimize(unit.model.graph))


def _hoisting_pays(unit: Unit) -> object:
    """Overlapping windows share the products. A stream has only one frame at a time to multiply.

    What is quantized must not depend on the target, since it is to give the same bits on all.
    """
    return unit.options.hop or (unit.policy.spends_memory and not unit.options.streaming and not unit.options.quantize)


def _streams_sines(unit: Unit) -> bool:
    """TOSA has no 64-bit integers to count their phases in, and a quantized model has the same bits there."""
    has_sines = any(op.name in ("sin", "cos") for op in unit.model.graph.ops)
    is_tosa = unit.options.quantize or {"mlir", "tosa"} & set(unit.options.emit)
    return has_sines and unit.options.streaming and not is_tosa


def _narrow(unit: Unit) -> Model:
    unit.narrowed = compressible(unit.model.graph)
    return unit.rewritten(compress_weights(unit.model.graph, unit.options.weights))


def _stream(unit: Unit) -> Streamed:
    stream = unit.selection.streamed if unit.selection else to_program
    unit.streamed = stream(unit.model, stream_options(unit.options))
    return unit.streamed


def _quantize(unit: Unit) -> Streamed:
    assert unit.options.quantizer
    unit.quantized = unit.options.quantizer(unit.streamed, unit.options)
    plan = unit.streamed.plan
    unit.streamed = Streamed(unit.quantized.program, replace(plan, warnings=plan.warnings + unit.quantized.warnings))
    return unit.streamed


def _rings(unit: Unit) -> Streamed:
    """An export keeps the model's caches: its state is in ports, which are copied whole in any case."""
    is_tight = unit.options.quantize or unit.options.optimize == "size"
    room = Room(growth=1 / 8) if is_tight else Room(pads=unit.policy.spends_memory)
    if (program := shifts_to_rings(unit.streamed.program, room)) is not unit.streamed.program:
        unit.shifting, unit.streamed = unit.streamed, replace(unit.streamed, program=program)
    return unit.streamed


def _prune(unit: Unit) -> Streamed:
    unit.streamed = pruned(unit.streamed, unit.options, unit.target)
    return unit.streamed


def _may_join_loops(unit: Unit) -> bool:
    scans = sum(op.name == "scan" for op in unit.streamed.program.main.graph.ops)
    return scans > 1 and unit.policy.spends_memory and unit.target.lanes > 1


def _lockstep(unit: Unit) -> Streamed:
    """Two vectors of state take little longer than one, as a turn mostly waits."""
    unit.streamed = replace(unit.streamed, program=with_lockstep(unit.streamed.program, 2 * unit.target.lanes))
    return unit.streamed


def _schedule(unit: Unit) -> Machine:
    unit.machine = to_machine(unit.streamed.program)
    if unit.streamed.plan.mode == Mode.PROGRAM:
        unit.machine = replace(unit.machine, outputs=timed_outputs(unit.machine))
    _require_offloadable(unit.machine, unit.options, unit.target)
    return unit.machine


def _is_automaton(unit: Unit) -> bool:
    return unit.options.style == "automaton"


def _sync(unit: Unit) -> Func:
    unit.automaton = sync.to_sync(unit.streamed.program)
    return unit.automaton


def _expand(unit: Unit) -> Func:
    unit.automaton = sync.expand(unit.automaton)
    return unit.automaton


def _lower(unit: Unit) -> Program:
    """A driver is loaded only by the conversions that use it."""
    options = unit.options
    shared = unit.machine, options.name, unit.target, unit.policy
    if options.max_latency:
        from codegen.drivers.spread import lower_spread

        program = lower_spread(*shared, options.max_latency)
        unit.machine = replace(unit.machine, outputs=program.outputs)
    elif _is_automaton(unit):
        from codegen.drivers.automaton import lower_automaton

        program = lower_automaton(unit.automaton, *shared)
    elif options.threads > 1:
        from codegen.drivers.threads import lower_threaded

        program = lower_threaded(*shared, options.threads, options.schedule)
    else:
        program = _in_blocks(unit) or lower(*shared)
    program = with_subnormals_flushed(program, unit.machine)
    program.weights_section = options.weights_section
    if not options.one_file and options.max_flash is None:  # a budget is held against one object
        program.split_weights()
    unit.program = program
    return program


def _in_blocks(unit: Unit) -> Program | None:
    if unit.machine.pacing.frames == 1 or not unit.policy.runs_blocks:
        return None
    from codegen.drivers.blocks import lower_in_blocks

    return lower_in_blocks(unit.streamed.program, unit.options.name, unit.target, unit.policy)


def _checksum(unit: Unit) -> Program:
    unit.program = with_checksum(unit.program)
    return unit.program


PASSES = (
    Pass("straighten", _on_graph(straighten), lambda unit: any(op.name == "iota" for op in unit.model.graph.ops)),
    Pass("roll", _on_graph(roll_loops)),
    Pass("recur", _recur, lambda unit: unit.options.streaming),
    Pass("angles", _on_graph(exact_angles), _streams_sines),
    Pass("optimize", _on_graph(optimize)),
    Pass("select", _select, lambda unit: unit.options.only),
    Pass("hoist", _on_graph(hoist_from_scans), _hoisting_pays),
    Pass("narrow", _narrow, lambda unit: unit.options.weights != "float32"),
    Pass("stream", _stream),
    Pass("quantize", _quantize, lambda unit: unit.options.quantize),
    Pass("rings", _rings, lambda unit: unit.policy.makes_rings and not {"mlir", "tosa"} & set(unit.options.emit)),
    Pass("prune", _prune),
    Pass("lockstep", _lockstep, _may_join_loops),
    Pass("schedule", _schedule),
    Pass("sync", _sync, _is_automaton),
    Pass("expand", _expand, _is_automaton),
    Pass("lower", _lower),
    Pass("checksum", _checksum, lambda unit: unit.options.self_test),
)
_RINGS, _STREAMED = map([item.name for item in PASSES].index, ("rings", "schedule"))
MODEL_PASSES, PROGRAM_PASSES = PASSES[:_STREAMED], PASSES[_STREAMED:]
"""From a model to lus nodes, where a Lustre program joins; and from there to code."""
PASSES_FROM_RINGS = PASSES[_RINGS:]


def run(passes: Sequence[Pass], unit: Unit, suffix: str = "") -> Unit:
    for item in passes:
        if item.applies(unit):
            watch(unit.options, item.name + suffix, item.run(unit))
    return unit


def _require_offloadable(machine: Machine, options: Options, target: Target) -> None:
    obstacles = {
        f"--target {target.name}": target.bare_metal,
        "--max-latency": options.max_latency,
        "--style automaton": options.style == "automaton",
    }
    for op in filter(is_kernel, machine.step.walk()):
        for flag in (flag for flag, given in obstacles.items() if given):
            problem = f"the OpenCL kernel {op.attrs['function']} cannot run with {flag}"
            raise Refusal(problem, f"Leave out {flag}, or make the kernel an ordinary node.", op.location)
