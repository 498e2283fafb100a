"""Picks the runtimes for a TFLite model."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from converter.result import Conversion
from converter.validation.references import tflite_edits as edits
from converter.validation.references.base import Reference
from converter.validation.references.litert import BUILTIN, PLAIN, XNNPACK, LiteRT, prepared
from converter.validation.references.micro import Micro
from converter.validation.references.ports import Ports, running
from converter.validation.references.tflite_file import File
from midlevel_tosa.errors import Refusal

# On other quantized operators LiteRT's reference kernels give TFLite Micro's bits.
_ROUNDED_OTHERWISE = {
    "FULLY_CONNECTED",
    "HARD_SWISH",
    "LOGISTIC",
    "RSQRT",
    "SOFTMAX",
    "SVDF",
    "TANH",
    "UNIDIRECTIONAL_SEQUENCE_LSTM",
}


def tflite_reference(conversion: Conversion, fastest: bool, taps: Sequence[str] = ()) -> Reference:
    file, notes = (_chosen(conversion), []) if fastest else _exact(_chosen(conversion))
    file, shown = file.showing(taps) if taps else (file, [])
    ports = Ports(conversion, file.inputs(), taps=shown)
    if fastest:
        return _peer(file, ports)
    reference = _integer_reference(file, ports) if file.is_integer else LiteRT(file, ports, BUILTIN)
    reference.notes += notes
    return reference


def other_tflite_references(conversion: Conversion) -> list[Reference]:
    """The runtimes that can run the model too, besides the one that `tflite_reference` gives."""
    file, notes = _exact(_chosen(conversion))
    ports = Ports(conversion, file.inputs())
    plain = LiteRT(file, ports, PLAIN)
    candidates: list[LiteRT | Micro] = [plain]
    if not file.is_integer:
        with suppress(Refusal):  # it is not installed
            candidates.append(Micro(file, ports))
    elif Micro(file, ports).objection():
        return []
    elif kinds := sorted(file.integer_kinds & _ROUNDED_OTHERWISE):
        plain.rounding = f"LiteRT rounds {', '.join(kinds)} otherwise than TFLite Micro."
    for candidate in candidates:
        candidate.notes += notes
    return [candidate for candidate in candidates if candidate.objection() is None]


def _chosen(conversion: Conversion) -> File:
    assert isinstance(conversion.source, str | os.PathLike)
    file = File(Path(conversion.source).read_bytes())
    return file.edited(lambda model: edits.keep_signature(model, conversion.options.signature))


def _exact(file: File) -> tuple[File, list[str]]:
    """The file in a form that the runtimes compute exactly, and what the user should know of that."""
    notes = []
    with running("LiteRT"):
        file = file.edited(edits.densify)
    inlined = file.edited(edits.inline_composites)
    if inlined.is_integer or inlined.is_hybrid:  # otherwise LiteRT says what a composite means
        file = inlined
    if (widened := file.edited(edits.widen_lstm_biases)) is not file:
        file = widened
        notes.append("TFLite Micro misreads the int32 biases of an int16 LSTM, so it was given them as int64.")
    if file.is_hybrid:
        file = file.dequantized()
        notes.append(
            "The file has int8 weights in float layers, and its runtime would quantize their activations on the fly. "
            "The code computes in float, so the reference was given the same weights as floats."
        )
    return file, notes


def _integer_reference(file: File, ports: Ports) -> Reference:
    micro = Micro(file, ports)
    if (objection := micro.objection()) is None:
        return micro
    reference = LiteRT(file, ports, PLAIN)
    reference.rounding = f"tflite-micro cannot run this model ({objection}), and LiteRT rounds some layers otherwise."
    return reference


def _peer(file: File, ports: Ports) -> Reference:
    """LiteRT refuses the int16 LSTM, and the quantization metadata of some old files. TFLite Micro runs both."""
    try:
        with running("LiteRT"):
            prepared(file, [np.zeros([dim or 0 for dim in port.shape], port.dtype) for port in file.inputs()], XNNPACK)
    except Refusal:
        file, _ = _exact(file)
        if not file.is_integer or (micro := Micro(file, ports)).objection():
            raise
        return micro
    return LiteRT(file, ports, XNNPACK)
