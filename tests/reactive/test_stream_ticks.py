"""When outputs come: as soon as the batch model's are settled, and never for frames that are too few."""

from dataclasses import replace

import numpy as np
import pytest

from midlevel_tosa.dims import Length, T
from midlevel_tosa.interpreter import run
from midlevel_tosa.passes import optimize
from midlevel_tosa.rewrite import with_length
from reactive.lus.interpreter import ProgramInterpreter
from reactive.streaming import StreamOptions, to_program
from tests.reactive.random_graphs import RandomModel
from tests.reactive.test_random_streams import shortest, stream


def program_of(model):
    options = StreamOptions(True, {"x0": 1}, detect_state=False)
    return to_program(replace(model, graph=optimize(model.graph)), options).program


def _agreement(longer, ended):
    """How many of the first frames are the same."""
    same = np.isclose(longer[:, : ended.shape[1]], ended, 0, 1e-6).all((0, 2, 3))
    return np.append(same, False).argmin()


@pytest.mark.parametrize("seed", range(40))
def test_outputs_come_once_no_later_frame_can_change_them(seed):
    made = RandomModel(seed, T, integer=False, whole=False, margins=seed % 2 == 0)
    graph, runner = made.model.graph, ProgramInterpreter(program := program_of(made.model))
    ports = program.outputs
    first, count = 2 * shortest(made) + 24, max(port.period for port in ports)
    length = 2 * (first + count)
    longer, inputs = with_length(graph, length), [made.array(1, length, *x.shape[2:]) for x in graph.arguments]
    calls = stream(runner, [x[:, : first + count] for x in inputs])
    waiting = {index: [] for index, value in enumerate(graph.results) if not value.type.is_static}
    for frames in range(first, first + count):
        # NaN spreads to all that a later frame can change. The stream may also end, which changes more.
        results = run(longer, [np.where(np.arange(length)[:, None, None] < frames, x, np.nan) for x in inputs])
        endings = [run(with_length(graph, end), [x[:, :end] for x in inputs]) for end in range(frames, frames + count)]
        for index, counts in waiting.items():
            settled = min(_agreement(results[index], ended[index]) for ended in endings)
            room = ports[index].type.shape[1] * -(-frames // ports[index].period)  # padding can be known sooner
            given = sum(call[index].shape[1] for call in calls[:frames] if call[index] is not None)
            counts.append(min(settled, room) - given)
    for index, counts in waiting.items():
        # Where several frames come once in several ticks, some wait for the last of them.
        assert min(counts) == 0
        assert max(counts) < ports[index].type.shape[1]


@pytest.mark.parametrize("seed", range(60))
def test_too_few_frames_give_no_more_than_the_length_of_the_result(seed):
    made = RandomModel(seed, T, integer=True, whole=False, margins=seed % 2 == 0)
    graph, runner = made.model.graph, ProgramInterpreter(program_of(made.model))
    for frames in range(min(shortest(made), 4)):
        calls = stream(runner, [made.array(1, frames, *value.shape[2:]) for value in graph.arguments])
        for index, value in enumerate(graph.results):
            given = [call[index] for call in calls if call[index] is not None]
            if not frames:
                assert not given
            elif isinstance(length := value.shape[1], Length):
                assert sum(part.shape[1] for part in given) <= max(length.at(frames), 0)
