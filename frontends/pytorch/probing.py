"""Holds an export to the model that it came from, since exporters can be wrong without a word.

An export records one path through Python. `if x.shape[1] % 2`, a loop over the frames, or a size that the exporter took
for a constant all give a graph that is right at the example's length and wrong at others. So both sides are run at
several lengths. That is a sample, not a proof.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np
import onnx
import onnxruntime

from frontends.pytorch.functions import Function, held_tensors, is_same, tensors_in
from frontends.pytorch.modules import resized
from frontends.third_party import refusing_failures
from midlevel_tosa.errors import Refusal
from midlevel_tosa.ir import Array

_TOLERANCE = 1e-3  # of the peak. This looks for other computations, and `check` for rounding
_FAR = (1024, 256, 64)  # the first that the model takes shows a branch on `length > N`
_MOST_ELEMENTS = 1 << 18  # of an input that long

_Result = TypeVar("_Result")


class Findings(NamedTuple):
    doubt: str = ""
    """Why the export could not be confirmed even at the example's sizes."""
    wrong_at: str = ""
    """Other sizes, at which it is not the model."""
    drifts_at: str = ""
    """Far larger sizes at which it differs, which rounding may also explain."""


def require_stateless(function: Function) -> None:
    """The exporters freeze what a module keeps between calls, so every call would be the first."""
    feed, seen = _varied(function.examples), []
    remedy = "Check the example inputs, and that the model can be called twice."
    with refusing_failures("PyTorch cannot run the model", remedy), function.inference():
        for _ in range(2):
            results = tensors_in(function.apply(function.tensors(feed)))
            seen.append([tensor.clone() for tensor in (*results, *held_tensors(function.module))])
    if len(seen[0]) != len(seen[1]) or not all(map(is_same, *seen)):
        raise stateful("two calls on the same inputs differ, so it keeps state or draws random numbers")


def stateful(reason: str) -> Refusal:
    remedy = "Make `forward` take its state as an input and return the next, or process a whole sequence in one call."
    return Refusal(f"the model is no function of its inputs: {reason}", remedy)


def probe(function: Function, model: onnx.ModelProto) -> Findings:
    feed = _varied(function.examples)
    try:
        with refusing_failures("onnxruntime cannot run it", ""):
            session = _session(model)
            results = _run(session, feed)
    except Refusal as refusal:
        return Findings(doubt=refusal.problem.rstrip("."))
    if not _agree(results, function.call(feed)):
        return Findings(doubt="onnxruntime gives other values for it than PyTorch does for the model")
    sizes = _free_sizes(function)
    longest = max((size for axes in sizes.values() for size in axes.values()), default=0)

    def trials(lengths: Iterable[int]) -> Iterator[str]:
        """For each length that the model takes, its shapes if the export is wrong there, or else nothing."""
        for length in lengths if longest else ():
            shapes = {name: {a: -(-n * length // longest) for a, n in axes.items()} for name, axes in sizes.items()}
            counts = (math.prod(shapes[x].get(a, n) for a, n in enumerate(feed[x].shape)) for x in shapes)
            if length > 2 * longest and max(counts) > _MOST_ELEMENTS:
                continue
            other = {name: resized(x, shapes.get(name, {})) for name, x in feed.items()}
            if (expected := _attempt(function.call, other)) is not None:
                got = _attempt(partial(_run, session), other)
                where = ", ".join(f"{name!r} is {list(other[name].shape)}" for name in sizes)
                yield "" if got is not None and _agree(got, expected) else where

    # `squeeze` and broadcasting treat a size of 1 otherwise.
    near = trials(length for length in (longest + 1, 2 * longest, longest // 2) if length > 1)
    if wrong_at := next(filter(None, near), ""):
        return Findings(wrong_at=wrong_at)
    return Findings(drifts_at=next(trials(length for length in _FAR if length > 2 * longest), ""))


def _attempt(call: Callable[[Mapping[str, Array]], _Result], feed: Mapping[str, Array]) -> _Result | None:
    with suppress(Refusal), refusing_failures("", ""):
        return call(feed)
    return None


def _varied(examples: Mapping[str, Array]) -> dict[str, Array]:
    """An example of zeros would hide most differences."""
    rng = np.random.default_rng(0)
    return {
        name: np.asarray(rng.uniform(0.05, 1, x.shape), x.dtype) if x.dtype.kind == "f" and not x.any() else x
        for name, x in examples.items()
    }


def _free_sizes(function: Function) -> dict[str, dict[int, int]]:
    """The axes to vary. They change together, as they may depend on each other, but a batch of 1 stays."""
    shapes = {name: x.shape for name, x in function.examples.items()}
    sizes = {name: {axis: shapes[name][axis] for axis in axes} for name, axes in function.free_axes.items()}
    least = 2 if any(size > 1 for axes in sizes.values() for size in axes.values()) else 1
    return {name: {axis: n for axis, n in axes.items() if n >= least} for name, axes in sizes.items()}


def _session(model: onnx.ModelProto) -> Any:
    """The annotations hold the example's sizes, and the optimiser would trust them."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.enable_mem_reuse = False
    return onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])


def _run(session: Any, feed: Mapping[str, Array]) -> list[Array]:
    return list(session.run(None, {port.name: feed[port.name] for port in session.get_inputs()}))


def _agree(results: list[Array], expected: Mapping[str, Array]) -> bool:
    """Where either side overflows, the values say nothing of which path was taken."""
    for got, wanted in zip(results, expected.values(), strict=True):
        if got.shape != wanted.shape:
            return False
        finite = np.isfinite(got) & np.isfinite(wanted)
        ours, theirs = got[finite].astype(np.float64), wanted[finite].astype(np.float64)
        tolerance = max(_TOLERANCE, 8 * np.finfo(wanted.dtype).eps) if wanted.dtype.kind == "f" else 0
        if np.abs(ours - theirs).max(initial=0) > tolerance * np.abs(theirs).max(initial=0):
            return False
    return True
