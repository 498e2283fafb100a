"""The runtimes that say what a source model computes."""

import os
from collections.abc import Sequence
from pathlib import Path

import frontends
from converter.pipeline.views import import_options
from converter.result import Conversion
from converter.validation.references.base import Feed, Reference, tap_name
from frontends import pytorch
from frontends.tensorflow import is_live_model
from reactive.streaming import Mode

__all__ = ["Feed", "Reference", "other_references", "reference_for", "tap_name"]


def reference_for(conversion: Conversion, *, fastest: bool = False, taps: Sequence[str] = ()) -> Reference:
    """The runtime that defines the model's results, or the `fastest` one, which is there to be timed.

    `taps` are keys of layers' results. Each call also gives those that the runtime can show.
    Narrowed weights make another model, which only our interpreter runs; `conversion.widened()` has the source's.
    """
    if conversion.compiled.streamed.plan.mode == Mode.PROGRAM:
        from converter.validation.references.ticks import TickInterpreter

        return TickInterpreter(conversion)
    is_narrowed = conversion.compiled.narrowed and not (fastest or taps)
    if is_narrowed or conversion.compiled.program.functions:  # no other runtime can call them
        from converter.validation.references.interpreted import Interpreted

        return Interpreted(conversion)
    source, kind = conversion.source, _kind(conversion)
    dropped = conversion.compiled.dropped_outputs
    if kind == "onnx":
        from converter.validation.references.onnx_runtime import OnnxRuntime

        return OnnxRuntime(source, conversion.options, taps, dropped)
    if kind == "pt2" and taps:  # the layers are those of the ONNX export
        from converter.validation.references.onnx_runtime import OnnxRuntime
        from frontends.pytorch.opening import export_of

        return OnnxRuntime(
            export_of(source, import_options(conversion.options)).model, conversion.options, taps, dropped
        )
    if kind == "pt2":
        from converter.validation.references.pytorch_runtime import PyTorchRuntime

        return PyTorchRuntime(conversion)
    if kind == "tflite":
        from converter.validation.references.tflite_choice import tflite_reference

        return tflite_reference(conversion, fastest, taps)
    if kind in ("tosa", "mlir"):
        from converter.validation.references.tosa_tools import TosaReference

        return TosaReference(conversion, Path(str(source)))
    from converter.validation.references.tensorflow_runtime import TensorFlowRuntime

    return TensorFlowRuntime(conversion, taps)


def other_references(conversion: Conversion) -> list[Reference]:
    """The outside runtimes besides `reference_for`'s. TensorFlow runs a SavedModel in one way only.

    Nothing may overrule PyTorch: a runtime of its ONNX export would share any fault of the exporter with the code.
    """
    compiled = conversion.compiled
    if compiled.streamed.plan.mode == Mode.PROGRAM or compiled.narrowed or compiled.program.functions:
        return []
    kind = _kind(conversion)
    if kind == "onnx":
        from converter.validation.references.onnx_evaluator import OnnxEvaluator

        return [OnnxEvaluator(conversion.source, conversion.options, compiled.dropped_outputs)]
    if kind == "tflite":
        from converter.validation.references.tflite_choice import other_tflite_references

        return other_tflite_references(conversion)
    if kind in ("keras", "h5"):
        from converter.validation.references.tensorflow_runtime import TensorFlowRuntime

        return [TensorFlowRuntime(conversion, eager=True)]
    return []


def _kind(conversion: Conversion) -> str:
    if isinstance(conversion.source, str | os.PathLike):
        return frontends.detect_format(Path(conversion.source))
    if pytorch.is_live_model(conversion.source):
        return "pt2"
    return "keras" if is_live_model(conversion.source) else "onnx"
