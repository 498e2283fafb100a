"""Says in plain words what a conversion's step computes."""

from converter.manifest import busiest_step_macs
from converter.pipeline import Compiled
from reactive.machine import StepPort
from reactive.streaming import Mode


def describe(compiled: Compiled, name: str) -> str:
    machine, program, plan = compiled.machine, compiled.program, compiled.streamed.plan
    pairs = [f"{output!r} feeds {fed!r}" for fed, output in plan.state_pairs]
    variables = [repr(variable.name) for variable in compiled.model.variables]
    memory = {"state": program.state_bytes, "scratch": program.scratch_bytes, "weights": program.weight_bytes}
    rows = [
        *(("Input", _port(port)) for port in machine.inputs),
        *(("Output", f"{_port(port)}, {_timing(port)}") for port in machine.outputs),
        *(("State", f"{pair}, starting from zeros") for pair in pairs),
        *(("State", f"{variable} lasts until reset, as the file declares") for variable in variables),
        ("Memory", ", ".join(f"{what} {size:,} B" for what, size in memory.items())),
        ("Work", f"at most {busiest_step_macs(machine):,} multiply-adds per step, for {compiled.target.name}"),
        *(("Note", note) for note in (*compiled.model.notes, *plan.notes)),
    ]
    return "\n".join([f"{name}: {_meaning(compiled)}", *(f"  {label:7} {text}" for label, text in rows)])


def _meaning(compiled: Compiled) -> str:
    plan = compiled.streamed.plan
    return {
        Mode.UNBOUNDED: "the time axis is unbounded. The steps compute the model on the whole stream since reset.",
        Mode.WINDOWS: f"the steps compute the model on each window of {plan.window} frames, back to back.",
        Mode.HOPS: f"the steps compute the model on the last {plan.window} frames, every {plan.hop} of them.",
        Mode.CONTINUOUS: f"the steps compute the model on the whole stream since reset, not on {plan.window} frames.",
        Mode.STATE_IO: "one step is one call of the model, with its state fed back.",
        Mode.ONE_CALL: "one step is one call of the model.",
    }[plan.mode]


def _port(port: StepPort) -> str:
    axis = "" if port.time_axis is None else f", time axis {port.time_axis}"
    return f"{port.port.name!r} {port.type.dtype}{list(port.type.shape)}{axis}"


def _timing(port: StepPort) -> str:
    period = "every tick" if port.period == 1 else f"every {port.period} ticks"
    return f"{period}, with no latency" if port.first_tick == 1 else f"first on tick {port.first_tick}, then {period}"
