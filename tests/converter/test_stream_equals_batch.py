"""On random recurrent models, every way of running the steps gives what onnxruntime gives on whole sequences."""

import numpy as np
import pytest

import converter
from converter.execution.loading import compile_c
from reactive.lus.interpreter import ProgramInterpreter
from tests.converter.random_models import MODES, assert_close, needs, onnxruntime_outputs, sample

SEEDS = range(6)


def expectations(case, mode, rng):
    """Each tick's input, and the output due on it or None."""
    windows = [rng.standard_normal((case.batch, case.window, case.features), np.float32) for _ in range(3)]
    if mode in ("unbounded", "explicit_state"):
        windows = [np.concatenate(windows, axis=1)]
    ticks = []
    for window in windows:
        (y,), length = onnxruntime_outputs(case.whole, {"x": window}), window.shape[1]
        if mode == "whole":
            ticks.append((window, y))
        else:
            due = [None] * (length - 1) + [y] if mode == "last_step" else np.split(y, length, axis=1)
            ticks += zip(np.split(window, length, axis=1), due, strict=True)
    return ticks


def assert_follows(step, ticks):
    got = [step(frame)[0] for frame, _ in ticks]
    assert [value is None for value in got] == [due is None for _, due in ticks]
    assert_close(np.stack([y for y in got if y is not None]), np.stack([y for _, y in ticks if y is not None]))


@needs("cc")
@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("mode", MODES)
def test_stream_equals_batch(mode, seed):
    case = sample(seed, mode)
    target = "generic" if seed % 3 == 2 else "host"
    conversion = converter.convert(case.model, streaming=mode != "whole", target=target, verify_ir=True)
    ticks = expectations(case, mode, np.random.default_rng(seed))

    (port,) = conversion.manifest["outputs"]
    due = [tick for tick, (_, y) in enumerate(ticks, 1) if y is not None]
    assert due == list(range(port["first_tick"], len(ticks) + 1, port["period"]))

    interpreter = ProgramInterpreter(conversion.compiled.streamed.program)
    assert_follows(lambda frame: interpreter.step([frame]), ticks)
    for model in (compile_c(conversion), conversion.load()):
        assert_follows(model.step, ticks)
        model.step(ticks[0][0])  # leaves a window unfinished
        assert model.flush() == []
        model.reset()
        assert_follows(model.step, ticks)
