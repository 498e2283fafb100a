"""NAME.json: the generated code's interface and costs, for build systems and test drivers."""

from collections import Counter, defaultdict
from typing import Any

from codegen.emit.header import external_prototype
from codegen.program import External, Program
from codegen.targets.stack import Stack
from converter.artifacts import phasing
from converter.pipeline import Compiled
from converter.pipeline.compiled import Quantized
from reactive.machine import StepPort

FORMAT = 1


def describe(compiled: Compiled, name: str, sources: list[str], stack: Stack | None) -> dict[str, Any]:
    machine, program = compiled.machine, compiled.program
    return {
        "format": FORMAT,
        "name": name,
        "target": compiled.target.name,
        "sources": sources,
        "cflags": [*compiled.target.cflags, *["-pthread"] * bool(program.schedule)],
        "libraries": ["OpenCL"] * bool(program.offloads),
        "inputs": [_port(port) for port in machine.inputs],
        "outputs": [_port(port) | {"period": port.period, "first_tick": port.first_tick} for port in machine.outputs],
        "functions": [_function(function) for function in program.functions],
        "schedule": _schedule(program),
        "phases": phasing.manifest(compiled.streamed.program),
        "state_bytes": program.state_bytes,
        "scratch_bytes": program.scratch_bytes,
        "weight_bytes": program.weight_bytes,
        "stack_bytes": stack.bytes if stack else None,
        "stack_excludes": list(stack.excludes) if stack else None,
        "macs_per_step": compiled.work.busiest_step,
        "max_frames": machine.pacing.max_frames or None,
        "max_step_frames": program.max_step_frames or None,
        "quantization": _quantization(compiled.quantized) if compiled.quantized else None,
        "quantized_imports": {name: _quantization(item) for name, item in compiled.quantized_imports.items()},
        "warnings": compiled.warnings,
    }


def _quantization(quantized: Quantized) -> dict[str, Any]:
    widths = Counter(quantized.integer.widths.values())
    layers = {f"int{bits}": widths[bits] for bits in (8, 16)}
    return {"mode": quantized.mode, "layers": layers, "calibration_ticks": quantized.ticks, "snr": quantized.snr}


def _schedule(program: Program) -> list[list[str]]:
    """What --schedule takes: so a name with jobs on several threads is listed only where most of its work is."""
    work: defaultdict[str, Counter[int]] = defaultdict(Counter)
    for thread, column in enumerate(program.schedule):
        for stint in column:
            work[stint.name][thread] += stint.end - stint.start
    names = [dict.fromkeys(stint.name for stint in column if stint.name) for column in program.schedule]
    return [[name for name in column if work[name].most_common(1)[0][0] == i] for i, column in enumerate(names)]


def _function(function: External) -> dict[str, Any]:
    inputs, outputs = (
        [{"dtype": type.dtype.name, "shape": list(type.static_shape)} for type in types]
        for types in (function.inputs, function.outputs)
    )
    return {"name": function.name, "prototype": external_prototype(function), "inputs": inputs, "outputs": outputs}


def _port(step: StepPort) -> dict[str, Any]:
    entry: dict[str, Any] = {
        "name": step.port.name,
        "dtype": step.type.dtype.name,
        "shape": list(step.type.static_shape),
        "time_axis": step.time_axis,
    }
    if step.port.signature_name:
        entry["signature_name"] = step.port.signature_name
    if step.port.scale is not None:
        entry |= {"scale": step.port.scale, "zero_point": step.port.zero_point}
    return entry
