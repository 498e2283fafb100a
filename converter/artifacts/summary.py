"""Says in plain words what a conversion's step computes."""

from collections import Counter
from collections.abc import Iterable, Iterator
from fractions import Fraction

from codegen.program import Program, Spread
from codegen.targets.stack import Stack
from converter.artifacts import phasing
from converter.options import Options
from converter.pipeline import Compiled
from converter.pipeline.compiled import Quantized
from midlevel_tosa.cost import graph_macs
from midlevel_tosa.dims import Length, at
from midlevel_tosa.errors import Refusal
from reactive.machine import StepPort
from reactive.streaming import Mode


def describe(compiled: Compiled, name: str, stack: Stack | None, more: Iterable[tuple[str, str]] = ()) -> str:
    """`more` holds further rows, each a label and its text."""
    machine, program, plan = compiled.machine, compiled.program, compiled.streamed.plan
    variables = [repr(variable.name) for variable in compiled.model.variables]
    memory = {"state": program.state_bytes, "scratch": program.scratch_bytes, "weights": program.weight_bytes}
    rows = [
        *(("Input", _port(port)) for port in machine.inputs),
        *(("Output", f"{_port(port)}, {_timing(port)}") for port in machine.outputs),
        *(("Timing", line) for line in _pacing(compiled)),
        *(("State", pair) for pair in _pairs(compiled)),
        *(("State", f"{variable} lasts until reset, as the file declares") for variable in variables),
        ("Memory", ", ".join(f"{what} {size:,} B" for what, size in memory.items())),
        *([("Stack", _stack(stack, name))] if stack else []),
        *(("Work", line) for line in _work(compiled)),
        *phasing.summary(compiled.streamed.program, compiled.target.cost_unit),
        *([("Spread", _spread(program.spread, program.target.cost_unit))] if program.spread else []),
        *([("Loop", f"{program.name}_run calls your input, output and tick functions")] * program.has_main_loop),
        *([("Threads", _threads(program))] if program.schedule else []),
        *([("OpenCL", _opencl(program))] if program.offloads else []),
        *more,
        *(("Note", note) for note in (*compiled.model.notes, *plan.notes)),
    ]
    return "\n".join([f"{name}: {_meaning(compiled)}", *(f"  {label:7} {text}" for label, text in rows)])


def _pairs(compiled: Compiled) -> Iterator[str]:
    plan = compiled.streamed.plan
    inputs, outputs = ({port.name: port for port in side} for side in (compiled.model.inputs, compiled.model.outputs))
    for held, new in ((inputs[fed], outputs[output]) for fed, output in plan.state_pairs):
        rescaled = ", rescaled" * ((held.scale, held.zero_point) != (new.scale, new.zero_point))
        reason = plan.state_reasons.get(held.name, "as given")
        start = "an empty cache" if held.name in plan.caches else "zeros"
        yield f"{new.label!r} feeds {held.label!r}{rescaled}, starting from {start} ({reason})"


def weights_and_tuning(compiled: Compiled, options: Options) -> list[tuple[str, str]]:
    """The rows for --weights, --quantize and --tuning."""
    rows = []
    if count := compiled.narrowed:
        layers = f"{count} layer{'s' * (count > 1)}"
        rows.append(("Weights", f"narrowed to {options.weights} in {layers}; `check` shows the error that this costs"))
    elif options.weights != "float32":
        rows.append(("Weights", f"none were narrowed to {options.weights}: no layer has enough float32 weights"))
    if compiled.quantized:
        rows += _quantization(compiled.quantized)
    for imported, quantized in compiled.quantized_imports.items():
        rows += [(label, f"the import {imported}: {text}") for label, text in _quantization(quantized)]
    if options.tuning:
        offered = compiled.program.candidates
        ranks = [names.index(name) for key, names in offered.items() if (name := options.choices.get(key)) in names]
        text = f"{options.tuning} holds {len(ranks)} of {len(offered)} choices; {sum(map(bool, ranks))} not the default"
        if stale := len(offered.keys() & options.choices.keys()) - len(ranks):
            text += f". Ignored as stale or damaged: {stale}"
        rows.append(("Tuning", text + ". --tune measures the rest" * (len(ranks) < len(offered))))
    return rows


def _quantization(quantized: Quantized) -> list[tuple[str, str]]:
    widths = Counter(quantized.integer.widths.values())
    layers = " and ".join(f"{count} read{'s' * (count == 1)} int{bits}" for bits, count in sorted(widths.items()))
    ratios = ", ".join(f"{name!r} {snr:.1f} dB" for name, snr in quantized.snr.items())
    return [
        ("Numbers", f"integers, with int8 weights; of the layers, {layers}" if layers else "integers"),
        ("Numbers", f"calibrated on {quantized.ticks:,} ticks" + f", where the SNR is {ratios}" * bool(ratios)),
        *(("Note", note) for note in quantized.notes),
    ]


def _opencl(program: Program) -> str:
    kernels = ", ".join(dict.fromkeys(offload.op.attrs["function"] for offload in program.offloads))
    return f"runs {kernels} on a device: call {program.name}_open first, and link with -lOpenCL"


def _threads(program: Program) -> str:
    loads = " + ".join(f"{sum(stint.end - stint.start for stint in column):,}" for column in program.schedule)
    end = max((stint.end for column in program.schedule for stint in column), default=0)
    return (
        f"after {program.name}_open, {len(program.schedule)} threads share {loads} instructions by the cost model, "
        f"and the worst tick lasts {end:,}"
    )


def _spread(spread: Spread, unit: str) -> str:
    if not spread.delay:
        return "a delay would not shorten the worst step, so there is none"
    return (
        f"outputs come {spread.delay} step{'s' * (spread.delay > 1)} later. By the cost model, the worst step takes "
        f"{max(spread.after):,} {unit} instead of {max(spread.before):,}; "
        f"the mean is {sum(spread.before) // len(spread.before):,}"
    )


def _meaning(compiled: Compiled) -> str:
    plan = compiled.streamed.plan
    hop = "on every frame" if plan.hop == 1 else f"every {plan.hop} frames"
    return {
        Mode.UNBOUNDED: "the time axis is unbounded. The steps compute the model on the whole stream since reset.",
        Mode.WINDOWS: f"the steps compute the model on each window of {plan.window} frames, back to back.",
        Mode.HOPS: f"the steps compute the model on the last {plan.window} frames, {hop}.",
        Mode.CONTINUOUS: f"the steps compute the model on the whole stream since reset, not on {plan.window} frames.",
        Mode.STATE_IO: "one step is one call of the model, with its state fed back.",
        Mode.ONE_CALL: "one step is one call of the model.",
        Mode.PROGRAM: f"one step is one tick of the node {compiled.streamed.program.main.name}.",
    }[plan.mode]


def _stack(stack: Stack, name: str) -> str:
    outside = f", plus the deepest of its library calls: {', '.join(stack.excludes)}" if stack.excludes else ""
    return f"at most {stack.bytes:,} B in {name}.o{outside}"


def _port(port: StepPort) -> str:
    axis = "" if port.time_axis is None else f", time axis {port.time_axis}"
    names = f"{port.port.name!r}" + f" ({port.port.label!r})" * (port.port.label != port.port.name)
    return f"{names} {port.type.dtype}{list(port.type.shape)}{axis}"


def _timing(port: StepPort) -> str:
    if not port.period:
        return "on the ticks of its clock"
    period = "every tick" if port.period == 1 else f"every {port.period} ticks"
    if port.first_tick == 1:
        return f"{period}, with no latency"
    latency = f"a latency of {port.first_tick - 1} tick{'s' * (port.first_tick > 2)}"
    return f"first on tick {port.first_tick}, then {period}: {latency} from the first frame"


def _pacing(compiled: Compiled) -> list[str]:
    pacing, lines = compiled.machine.pacing, []
    if pacing.frames > 1:
        ticks = compiled.program.block_ticks
        order = f"layer by layer, {ticks} frames at a time" if ticks else "one frame after another"
        lines.append(f"one step is one tick, and takes {pacing.frames} frames. It runs {order}")
    if pacing.flushes:
        lines.append("the model looks ahead: at the end of a stream, flush gives the outputs that still wait")
    return lines


def _work(compiled: Compiled) -> list[str]:
    work, plan = compiled.work, compiled.streamed.plan
    lines = [f"at most {work.busiest_step:,} multiply-adds per step, for {compiled.target.title}"]
    if not plan.mode.by_frame:
        return lines
    try:
        call = graph_macs(compiled.model.graph)
    except Refusal:  # attention's work grows with the square of the length
        return [*lines, "the unstreamed model takes more for each frame, the longer the sequence is"]
    if plan.window:
        theirs = _mean(Fraction(at(call, plan.window), plan.hop or plan.window))
        theirs += f" ({at(call, plan.window):,} for each window)" if plan.hop != 1 else ""
    else:
        theirs = _mean(call.rate if isinstance(call, Length) else Fraction(0))
    if work.per_frame is None:
        return [*lines, f"the unstreamed model takes a mean per frame of {theirs}"]
    return [*lines, f"{_mean(work.per_frame)} multiply-adds per frame on average; unstreamed, the model takes {theirs}"]


def _mean(value: Fraction) -> str:
    return f"{round(value):,}" if value >= 100 else f"{float(value):.3g}"
