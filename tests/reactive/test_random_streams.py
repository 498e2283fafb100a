"""Stream = batch on random graphs, in every mode. RANDOM_STREAMS=5000 runs more of them."""

import os
from dataclasses import replace

import numpy as np
import pytest

from codegen import targets
from codegen.drivers.step import lower
from codegen.emit import llvm, llvm_printer
from converter.execution.loaded import LoadedModel
from converter.pipeline import Compiled
from midlevel_tosa.dims import Length, T
from midlevel_tosa.errors import Refusal
from midlevel_tosa.interpreter import run
from midlevel_tosa.ir import ancestors
from midlevel_tosa.passes import optimize
from midlevel_tosa.passes.angles import exact_angles
from midlevel_tosa.passes.parallel import to_recurrent
from midlevel_tosa.passes.rolling import roll_loops
from midlevel_tosa.passes.straightening import straighten
from midlevel_tosa.rewrite import with_length
from reactive.lus.interpreter import ProgramInterpreter
from reactive.machine.interpreter import MachineInterpreter
from reactive.machine.lowering import to_machine
from reactive.streaming import StreamOptions, to_program
from tests.reactive.random_graphs import RandomModel

MODES = ("unbounded", "windows", "hops", "windows", "continuous")
# Machine code takes longest to build. The counts of modes, types and runners share no factor, so all meet.
RUNNERS = ("host", *["machine", "machine", "lus"] * 2, "generic", *["machine", "machine", "lus"] * 3)
FIRST, COUNT = int(os.environ.get("FIRST_STREAM", 0)), int(os.environ.get("RANDOM_STREAMS", 170))
# Crops to the length of a skip connection, and crops that merge with a last-step head.
RARE = (209, 439, 819, 854, 945)
# A last-step head that reads a mirrored margin, and mirrors that are wider than one frame's worth of a crop.
RARE_MARGINS = (744, 1180, 2164)


def runner_for(model, streamed, kind):
    if kind == "lus":
        return ProgramInterpreter(streamed.program)
    machine = to_machine(streamed.program)
    if kind == "machine":
        return MachineInterpreter(machine)
    program = lower(machine, "m", target := targets.resolve(kind))
    code = llvm.Jit(llvm_printer.module(program), target)
    return LoadedModel("m", Compiled(model, streamed, machine, program, target), code)


def stream(runner, inputs, frames_per_step=1):
    """Each call's outputs, through the flush."""
    runner.reset()
    calls = []
    for t in range(0, inputs[0].shape[1], frames_per_step):
        frames = [x[:, t : t + frames_per_step] for x in inputs]
        if isinstance(runner, LoadedModel):
            runner.poison()
        calls.append(runner.step(*frames) if isinstance(runner, LoadedModel) else runner.step(frames))
    calls += runner.flush()
    assert runner.flush() == []
    return calls


def shortest(made):
    """The fewest frames that leave no tensor empty, and no slice or mirror outside its tensor."""
    graph = made.model.graph
    shapes = [made.mirrored, *(value.shape for op in graph.ops for value in op.results)]
    shapes += [[start + 1 for start in op.attrs["start"]] for op in graph.ops if op.name == "slice"]
    for op in graph.ops:
        if op.name == "slice":
            ranges = zip(op.operands[0].shape, op.attrs["start"], op.attrs["size"], op.attrs["stride"], strict=True)
            shapes += [[dim - start - (size - 1) * step for dim, start, size, step in ranges]]
    return max(
        [1] + [dim.frames_for(1) for shape in shapes for dim in shape if isinstance(dim, Length) and dim.growth > 0]
    )


def expected_refusal(graph):
    """A last-step head after a crop or a mirror picks an inner frame, and a fixed graph hides how it was counted."""
    margins = {op for op in graph.ops if op.name == "concat" and op.attrs["axis"] == 1}
    ends = [value.op for op in graph.ops if op not in margins and op.name != "broadcast" for value in op.operands]
    for op in ends:
        if op and op.name == "slice" and (x := op.operands[0]).rank == 4 and op.attrs["size"][1] == 1:
            if (mirror := x.made_by("reverse")) and mirror.attrs["axis"] == 1 and mirror.operands[0].made_by("slice"):
                return "picks frames by their place in the whole sequence"
            if x.shape[1] > max(4, op.attrs["start"][1] + op.attrs["stride"][1]):
                return "whether from the start or from the end"
    return None


def assert_equal(actual, expected):
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    np.testing.assert_allclose(
        actual, expected, 0, 5e-5 * max(np.abs(expected).max(), 0.1) * (expected.dtype.kind == "f")
    )


@pytest.mark.parametrize("seed", sorted({*range(FIRST, FIRST + COUNT), *RARE, *RARE_MARGINS}))
def test_stream_equals_batch(seed):
    assert_stream_equals_batch(seed, MODES[seed % len(MODES)])


@pytest.mark.parametrize("seed", range(FIRST, FIRST + COUNT // 2))
def test_lengths_that_are_rounded_down(seed):
    assert_stream_equals_batch(seed, "unbounded", rounded=True)


def assert_stream_equals_batch(seed, mode, rounded=False, kind=None):
    rng = np.random.default_rng(seed)
    window, per_step = int(rng.integers(5, 24)), int(rng.choice([1, 1, 1, 2, 5]))
    hop, is_fixed = int(rng.choice([1, 1, 2, 3, 4, 6, 25])) if mode == "hops" else None, mode in ("windows", "hops")
    made = (kind or RandomModel)(
        seed,
        window if is_fixed else T,
        integer=seed % 3 > 0,
        whole=is_fixed,
        margins=seed % 2 == 0 and seed not in RARE,
        rounded=rounded,
    )
    source, model = made.model, made.converted or made.model
    least = shortest(made)
    if kind and not all(ancestors([y]).intersection(source.graph.arguments) for y in source.graph.results):
        return assert_stream_equals_batch(seed + 1_000_000, mode, rounded, kind)  # a crop has left only padding
    if mode == "continuous":
        model = replace(model, graph=with_length(model.graph, 432))
    options = StreamOptions(
        True, {"x0": 1}, detect_state=False, hop=hop, continuous=mode == "continuous", frames_per_step=per_step
    )
    options = replace(options, max_context=made.context)
    graph = exact_angles(to_recurrent(roll_loops(straighten(model.graph)), bool(hop))) if kind else model.graph
    optimized = replace(model, graph=optimize(graph))
    if mode == "continuous" and (refusal := expected_refusal(optimized.graph)):
        with pytest.raises(Refusal, match=refusal):
            to_program(optimized, options)
        return
    streamed = to_program(optimized, options)
    if made.context and streamed.plan.exact_frames is None and "once per window" in str(streamed.plan.warnings):
        source = model  # attention that runs once per window has no ring to cut short
    runner = runner_for(model, streamed, RUNNERS[seed % len(RUNNERS)])

    # A stream that ends within the look-ahead, and after a reset one that is long enough for the rings to wrap.
    short = int(rng.integers(1, window)) if is_fixed else least + int(rng.integers(3))
    long = window + (hop or window) + int(rng.integers(window)) if is_fixed else 2 * least + int(rng.integers(20, 32))
    for frames in (short + -short % per_step, long + -long % per_step):
        inputs = [made.array(1, frames, *value.shape[2:]) for value in source.graph.arguments]
        calls = stream(runner, inputs, per_step)
        if is_fixed:
            # An unfinished window may give a start of its outputs, which the frames still to come cannot change.
            longer = [np.concatenate([x, made.array(1, window, *x.shape[2:])], 1) for x in inputs]
            starts = range(0, frames - window + 1, hop) if hop else range(0, frames, window)
            expected = [run(source.graph, [x[:, t : t + window] for x in longer]) for t in starts]
            whole = len(range(0, frames - window + 1, hop or window))
            if hop == window:
                expected.append(run(source.graph, [x[:, whole * hop :][:, :window] for x in longer]))
        else:
            expected, whole = [run(with_length(source.graph, frames), inputs)], 1
        for index, port in enumerate(streamed.program.outputs):
            given = [call[index] for call in calls if call[index] is not None]
            assert_output(port, given, [row[index] for row in expected], whole, is_fixed)


def assert_output(port, given, wanted, whole, is_fixed):
    """`given` must hold the first `whole` of the results in `wanted`, and may go on into the next."""
    axis = port.time_axis
    assert all(axis is None or part.shape[axis] <= port.type.shape[axis] for part in given)
    if not given or not wanted:
        assert not given and not whole
        return
    if axis is None or len(port.type.shape) > wanted[0].ndim:
        given = np.stack(given) if axis is None else np.concatenate(given)
        axis, given, wanted = 0, given if is_fixed else given[-1:], [row[None] for row in wanted]
    else:
        given = np.concatenate(given, axis)
    count = max(given.shape[axis], whole * wanted[0].shape[axis])
    assert_equal(given, np.concatenate(wanted, axis)[(slice(None),) * axis + (slice(count),)])
