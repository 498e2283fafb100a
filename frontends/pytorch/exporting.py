"""Writes a PyTorch model as ONNX, with whichever of PyTorch's two exporters gets it right.

The exporter built on `torch.export` comes first. It fixes some free lengths, though: it takes the result of an LSTM or
a GRU to have the example's length, and unrolls an RNN. The older one, which traces, keeps those free. It would freeze a
branch on the data unnoticed, so it gets only what `torch.export` can capture at fixed sizes.
"""

import io
import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import onnx
import torch

from frontends.pytorch.functions import Function, borrowed, tensors_in
from frontends.pytorch.probing import probe, require_stateless, stateful
from frontends.pytorch.programs import length_notes
from frontends.third_party import quietly
from midlevel_tosa.errors import Refusal

_FIX_LENGTH = "Give the length as a number, or write the model so that every length takes the same path through Python."
_DRIFT = (
    "PyTorch's ONNX export differs from the model where {}: long inputs take another path through Python, or lose "
    "precision. Run `check` with --frames at the length that you need."
)
_TRAINING = (
    "The module is in training mode. It was converted in evaluation mode, with no dropout and with its running "
    "statistics. Call `module.eval()` first."
)


@dataclass
class Export:
    model: onnx.ModelProto
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def export(function: Function) -> Export:
    function.outputs  # noqa: B018  a model that does not run is refused with PyTorch's own words
    require_stateless(function)
    exporters = [_captured]
    if function.free_axes and not function.program:
        is_recurrent = any(isinstance(part, torch.nn.RNNBase) for part in function.module.modules())
        exporters.insert(0 if is_recurrent else 1, _traced)
    refusals, doubtful = {}, None
    for exporter in exporters:
        try:
            with _exporting(function):
                found = Export(exporter(function))
        except Refusal as refusal:
            refusals[exporter] = refusal
            continue
        findings = probe(function, found.model)
        if findings.wrong_at:
            problem = f"PyTorch's export holds for the example's sizes, but not where {findings.wrong_at}"
            refusals[exporter] = Refusal(problem, _FIX_LENGTH)
        elif not findings.doubt:
            if findings.drifts_at:
                found.warnings.append(_DRIFT.format(findings.drifts_at))
            return _described(function, found)
        elif exporter is _captured:
            found.warnings.append(f"PyTorch's ONNX export could not be confirmed: {findings.doubt}. Run `check`.")
            doubtful = found
    if doubtful:
        return _described(function, doubtful)
    raise refusals[_captured]


def _described(function: Function, found: Export) -> Export:
    if function.program:
        found.notes += length_notes(function)
    elif any(part.training for part in function.module.modules()):
        found.warnings.append(_TRAINING)
    return found


def _captured(function: Function) -> onnx.ModelProto:
    names = {"input_names": function.inputs, "output_names": function.outputs}
    if function.program:
        result = torch.onnx.export(function.program, **names, verbose=False)
    else:
        shapes = (tuple(function.free_axes.get(name) for name in function.inputs),) if function.free_axes else None
        tensors = function.tensors(function.examples)
        result = torch.onnx.export(_flat(function), tensors, **names, dynamic_shapes=shapes, verbose=False)
    model: onnx.ModelProto = result.model_proto
    if written := list(result.exported_program.graph_signature.buffers_to_mutate.values()):
        raise stateful(f"it writes to its buffer {written[0]!r}")
    if [port.name for port in model.graph.output] != function.outputs:
        raise Refusal("the model returns something besides tensors", "Export a model that returns only tensors.")
    return model


def _traced(function: Function) -> onnx.ModelProto:
    module, file = _flat(function), io.BytesIO()
    torch.export.export(module, function.tensors(function.examples))
    axes = {
        name: {axis: _dim_name(dim, f"{name}_{axis}") for axis, dim in dims.items()}
        for name, dims in function.free_axes.items()
    }
    names = {"input_names": function.inputs, "output_names": function.outputs}
    torch.onnx.export(module, function.tensors(function.examples), file, **names, dynamic_axes=axes, dynamo=False)
    return onnx.load_model_from_string(file.getvalue())


def _dim_name(dim: Any, otherwise: str) -> str:
    return dim if isinstance(dim, str) else getattr(dim, "__name__", otherwise)


def _flat(function: Function) -> Any:
    """The exporters differ on keywords, constants and nesting, so they see none."""

    class Flat(torch.nn.Module):  # type: ignore[misc]
        def forward(self, *tensors: Any) -> tuple[Any, ...]:
            return tuple(tensors_in(function.apply(tensors)))

    flat = Flat().eval()
    flat.model = function.module
    return flat


@contextmanager
def _exporting(function: Function) -> Iterator[None]:
    """The exporter's errors wrap the cause in a page of advice, and its loggers keep their own streams."""
    level = logging.root.manager.disable
    logging.disable()
    try:
        with quietly(), borrowed(function.module):
            yield
    except Refusal:
        raise
    except Exception as error:
        cause: BaseException = error
        while cause.__cause__:
            cause = cause.__cause__
        words = " ".join(re.sub(r"\x1b\[\d+m", "", str(cause)).partition("\n\n")[0].split())[:400]
        for index, name in enumerate(function.inputs):
            words = re.sub(rf"\w+\['tensors'\]\[{index}\]", name.replace("\\", "/"), words)
        remedy = "Change the model so that `torch.onnx.export` takes it."
        remedy += " If it cannot have a free length, give a number." * bool(function.free_axes)
        raise Refusal(
            f"PyTorch cannot export the model: {words.rstrip('.') or type(cause).__name__}", remedy
        ) from error
    finally:
        logging.disable(level)
