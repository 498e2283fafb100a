"""Random streamed graphs, quantized. RANDOM_QUANTIZED=2000 runs more of them."""

import os

import numpy as np
import pytest

from converter.execution.runners import runners_for
from midlevel_tosa.dims import T
from midlevel_tosa.interpreter import run
from midlevel_tosa.ir import F32, ancestors
from midlevel_tosa.rewrite import with_length
from reactive.lus.interpreter import ProgramInterpreter
from tests.quantization.support import conversion_of, forbid_wrapping, snr
from tests.reactive.random_graphs import RandomModel
from tests.reactive.test_random_layers import KINDS
from tests.reactive.test_random_streams import shortest, stream

FIRST, COUNT = int(os.environ.get("FIRST_STREAM", 0)), int(os.environ.get("RANDOM_QUANTIZED", 16))
LEAST_SNR = {"int8": 12, "int16x8": 22}


class Case:
    def __init__(self, seed):
        self.mode, window = ("int16x8", "int8")[seed % 2], (None, 17, None, 12, 14)[seed % 5]
        for attempt in range(seed, 1 << 62, 1_000_000):
            made = (RandomModel, RandomModel, *KINDS)[seed % 9](attempt, window or T, False, bool(window))
            graph = made.model.graph
            if all(ancestors([y]).intersection(graph.arguments) and y.dtype == F32 for y in graph.results):
                break
        self.made, self.window, self.frames = made, window, window or 2 * shortest(made) + 24
        self.options = {"streaming": True, "time_axis": {"x0": 1}, "no_state": True, "max_context": made.context}
        self.options |= {"hop": 3} if window == 14 and not made.context else {}
        data = {port.name: x for port, x in zip(made.model.inputs, self.inputs(streams=48), strict=True)}
        self.options |= {"quantize": self.mode, "calibration": data}

    def inputs(self, streams=1):
        return [self.made.array(streams, self.frames, *x.shape[2:]) for x in self.made.model.graph.arguments]

    def convert(self, **options):
        return conversion_of(self.made.converted or self.made.model, **self.options | options)


@pytest.mark.parametrize("seed", range(FIRST, FIRST + COUNT))
def test_integers_follow_the_floats_and_never_wrap(seed, monkeypatch):
    case = Case(seed)
    conversion = case.convert()
    plan, graph = conversion.compiled.streamed.plan, case.made.model.graph
    graph = (case.made.converted or case.made.model).graph if plan.exact_frames is None else graph
    loaded, program = conversion.load(), conversion.compiled.streamed.program
    given, expected = ([[] for _ in graph.results] for _ in range(2))
    for _ in range(4):
        inputs = case.inputs()
        calls = stream(loaded, inputs)
        for index, (port, y) in enumerate(
            zip(loaded.outputs, run(with_length(graph, case.frames), inputs), strict=True)
        ):
            parts = [call[index] for call in calls if call[index] is not None]
            is_whole = port.time_axis is None or len(port.type.shape) > y.ndim
            given[index].append(
                parts[-1].reshape(-1, *y.shape)[-1] if is_whole else np.concatenate(parts, port.time_axis)
            )
            expected[index].append(y)
    for ours, theirs in zip(given, expected, strict=True):
        assert np.abs(theirs).max() < 1e-5 or snr(ours, theirs) > LEAST_SNR[case.mode]

    loud = [np.float32(30) * x for x in case.inputs()]
    compiled = stream(loaded, loud)
    forbid_wrapping(monkeypatch)
    assert bits(stream(ProgramInterpreter(program), loud)) == bits(compiled)


def bits(calls):
    return [[None if y is None else y.tobytes() for y in call] for call in calls]


@pytest.mark.parametrize("seed", range(FIRST, FIRST + max(COUNT // 4, 1)))
def test_c_llvm_and_cortex_m0_give_the_same_bits(seed, tmp_path):
    case = Case(seed)
    host = case.convert(emit=["c", "llvm"])
    host.save(tmp_path)
    board = case.convert(target="cortex-m0", calibration=tmp_path / "m.ranges")
    streams = [
        [[gain * x[:, t : t + 1] for x in inputs] for t in range(case.frames)]
        for gain, inputs in ((1, case.inputs()), (30, case.inputs()))
    ]
    runs = [runner.run(streams) for conversion in (host, board) for runner in runners_for(conversion)]
    c, llvm, m0 = ([bits(calls) for calls in run] for run in runs)
    assert c == llvm == m0 and any(y for call in c[0] for y in call)
