"""Time per step on this machine: our back ends beside the rivals, and beside our own narrower weights."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks import rivals
from benchmarks.models import Model
from converter.api import Conversion, convert
from converter.execution.runners.host import HostRunner, host_runners
from converter.validation.checking import expectations
from converter.validation.comparing import Difference, difference, given_frames
from converter.validation.references import reference_for
from converter.validation.workload import Trial, make_trials

ROUNDS = 20
TURN_SECONDS = 0.01
_WEIGHTS = ("float32", "float16", "int8")

Timer = Callable[[float], float]
"""Measures for some seconds, and gives nanoseconds."""


def race(model: Model, path: Path, python: Path, without: Sequence[str]) -> dict[str, Any]:
    conversion = convert(path, emit=("c", "llvm"), **model.options)
    trials = make_trials(conversion, reference_for(conversion), model.frames, seed=0)
    timers, problems = {}, {}
    for runner in host_runners(conversion):
        if wrong := next((found.problem for found in _differences(conversion, runner, trials) if found.problem), None):
            raise SystemExit(f"{model.title}: our {runner.name} is wrong: {wrong}")
        timers[runner.name] = _per_step(runner, trials)
    # An ONNX model's later calls have a state that is not zero. A TFLite model's hidden state is known only at first.
    call = trials[0].calls[-1 if path.suffix == ".onnx" else 0]
    plan = conversion.compiled.streamed.plan
    steps = plan.hop or plan.window or len(trials[0].blocks[0])
    with ExitStack() as stack:
        for name in rivals.BY_FORMAT[path.suffix]:
            if name in without:
                continue
            rival = stack.enter_context(rivals.started(python, name, path, call, conversion.options.fix))
            if rival.problem:
                problems[name] = rival.problem
            else:
                timers[name] = partial(_divided, rival.time, steps)
        times = interleaved(timers)
    return {"ns": times, "problems": problems, "steps_per_call": steps}


def narrow_weights(model: Model, path: Path) -> dict[str, Any]:
    timers, errors = {}, {}
    conversions = {kind: convert(path, emit=("c", "llvm"), weights=kind, **model.options) for kind in _WEIGHTS}
    exact = conversions["float32"]  # the others' references have the rounded weights, and would hide the error
    trials = make_trials(exact, reference_for(exact), model.frames, seed=0)
    for weights, conversion in conversions.items():
        for runner in host_runners(conversion):
            key = f"{weights} {runner.name}"
            shares = [found.error for found in _differences(exact, runner, trials)]
            if None in shares:
                raise SystemExit(f"{model.title}, {key}: an output cannot be compared")
            timers[key], errors[key] = _per_step(runner, trials), max(share or 0 for share in shares)
    return {"ns": interleaved(timers), "errors": errors}


def interleaved(timers: Mapping[str, Timer]) -> dict[str, float]:
    """Many short turns, so that each side gets some in which nothing else disturbs it."""
    rounds = [{name: timer(TURN_SECONDS) for name, timer in timers.items()} for _ in range(ROUNDS)]
    # A rival's figure is a difference of two running bests, so only its last is sound.
    return {name: rounds[-1][name] if name in rivals.NAMES else min(times[name] for times in rounds) for name in timers}


def _per_step(runner: HostRunner, trials: Sequence[Trial]) -> Timer:
    stream = [tick for trial in trials for tick in trial.ticks]
    return partial(_divided, partial(runner.time, stream), len(stream))


def _divided(timer: Timer, steps: int, seconds: float) -> float:
    return timer(seconds) / steps


def _differences(conversion: Conversion, runner: HostRunner, trials: Sequence[Trial]) -> list[Difference]:
    runs = runner.run([trial.ticks for trial in trials])
    expected = expectations(conversion, reference_for(conversion), trials, seed=0)
    return [difference(given_frames(conversion.compiled, index, runs), wanted) for index, wanted in enumerate(expected)]
