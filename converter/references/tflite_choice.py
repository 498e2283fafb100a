"""Picks the runtime for a TFLite model."""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from converter.conversion import Conversion
from converter.references import Reference
from converter.references.litert import BUILTIN, PLAIN, XNNPACK, LiteRT, prepared
from converter.references.micro import Micro
from converter.references.ports import Ports, running
from converter.references.tflite_file import File
from midlevel_tosa.errors import Refusal


def tflite_reference(conversion: Conversion, fastest: bool, taps: Sequence[str] = ()) -> Reference:
    assert isinstance(conversion.source, str | os.PathLike)
    file = File(Path(conversion.source).read_bytes()).calling(conversion.options.signature)
    file, shown = file.showing(taps) if taps else (file, [])
    ports = Ports(conversion, file.inputs(), taps=shown)
    if fastest:
        return _peer(file, ports)
    notes = []
    if file.is_hybrid:
        file = file.dequantized()
        notes.append(
            "The file has int8 weights in float layers, and its runtime would quantize their activations on the fly. "
            "The code computes in float, so the reference was given the same weights as floats."
        )
    reference = _integer_reference(file, ports) if file.is_integer else LiteRT(file, ports, BUILTIN)
    reference.notes += notes
    return reference


def _integer_reference(file: File, ports: Ports) -> Reference:
    micro = Micro(file, ports)
    if (objection := micro.objection()) is None:
        return micro
    reference = LiteRT(file, ports, PLAIN)
    reference.rounding = f"tflite-micro cannot run this model ({objection}), and LiteRT rounds some layers otherwise."
    return reference


def _peer(file: File, ports: Ports) -> Reference:
    """LiteRT refuses the quantization metadata of some old files, which TFLite Micro runs."""
    try:
        with running("LiteRT"):
            prepared(file, [np.zeros([dim or 0 for dim in port.shape], port.dtype) for port in file.inputs()], XNNPACK)
    except Refusal:
        if not file.is_integer or (micro := Micro(file, ports)).objection():
            raise
        return micro
    return LiteRT(file, ports, XNNPACK)
