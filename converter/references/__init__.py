"""The runtimes that say what a source model computes. `check` and `bench` know them only through `Reference`."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Protocol, TypeAlias

import frontends
from converter.conversion import Conversion
from frontends.tensorflow import is_live_model
from midlevel_tosa.ir import Array
from reactive.streaming import Mode

Feed: TypeAlias = Mapping[str, Array]
"""The inputs of one call of the source model, by name. The reference itself adds those given to --fix."""


class Reference(Protocol):
    """The source model in its own runtime, on one thread. None of our compiler takes part."""

    name: str  # the runtime and its version
    notes: list[str]  # what the user should know about how the model is run
    rounding: str | None  # why it rounds quantized values otherwise than the compiled code, if it does

    def reset(self) -> None:
        """Restarts any state that the file declares."""

    def call(self, feed: Feed) -> dict[str, Array]:
        """The outputs by name, computed as exactly as the runtime can."""

    def time(self, feed: Feed, seconds: float) -> float:
        """Nanoseconds for the fastest call seen in `seconds`, with the runtime's optimisations on."""

    def overhead(self, seconds: float) -> float:
        """What `time` gives for a model that does nothing."""


def tap_name(key: str) -> str:
    """The name of a layer's result among a call's outputs."""
    return f"layer result {key}"


def reference_for(conversion: Conversion, *, fastest: bool = False, taps: Sequence[str] = ()) -> Reference:
    """The runtime that defines the model's results, or the `fastest` one, which is there to be timed.

    `taps` are keys of layers' results. Each call also gives those that the runtime can show.
    Narrowed weights make another model, which only our interpreter runs; `conversion.widened()` has the source's.
    """
    if conversion.compiled.streamed.plan.mode == Mode.PROGRAM:
        from converter.references.ticks import TickInterpreter

        return TickInterpreter(conversion)
    is_narrowed = conversion.compiled.narrowed and not (fastest or taps)
    if is_narrowed or conversion.compiled.program.functions:  # no other runtime can call them
        from converter.references.interpreted import Interpreted

        return Interpreted(conversion)
    source, kind = conversion.source, _kind(conversion)
    if kind == "onnx":
        from converter.references.onnx_runtime import OnnxRuntime

        return OnnxRuntime(source, conversion.options, taps)
    if kind == "tflite":
        from converter.references.tflite_choice import tflite_reference

        return tflite_reference(conversion, fastest, taps)
    if kind in ("tosa", "mlir"):
        from converter.references.tosa_tools import TosaReference

        return TosaReference(conversion, Path(str(source)))
    from converter.references.tensorflow_runtime import TensorFlowRuntime

    return TensorFlowRuntime(conversion, taps)


def other_references(conversion: Conversion) -> list[Reference]:
    """The outside runtimes besides `reference_for`'s. TensorFlow runs a SavedModel in one way only."""
    compiled = conversion.compiled
    if compiled.streamed.plan.mode == Mode.PROGRAM or compiled.narrowed or compiled.program.functions:
        return []
    kind = _kind(conversion)
    if kind == "onnx":
        from converter.references.onnx_evaluator import OnnxEvaluator

        return [OnnxEvaluator(conversion.source, conversion.options)]
    if kind == "tflite":
        from converter.references.tflite_choice import other_tflite_references

        return other_tflite_references(conversion)
    if kind in ("keras", "h5"):
        from converter.references.tensorflow_runtime import TensorFlowRuntime

        return [TensorFlowRuntime(conversion, eager=True)]
    return []


def _kind(conversion: Conversion) -> str:
    if isinstance(conversion.source, str | os.PathLike):
        return frontends.detect_format(Path(conversion.source))
    return "keras" if is_live_model(conversion.source) else "onnx"
