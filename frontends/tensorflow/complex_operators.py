"""Takes in the operators on complex numbers that TensorFlow's converter has no builtin for.

It leaves them in the traced file as custom operators, under TensorFlow's names and with their attributes. Most have a
builtin twin for real numbers, which the TFLite front end applies to each part.
"""

from dataclasses import replace
from typing import Any

from flatbuffers import flexbuffers

from frontends.tflite.files import File, Operator
from frontends.tflite.signals import TENSORFLOW_KINDS
from midlevel_tosa.errors import Refusal

_BUILTINS = {
    **{name: name.upper() for name in ("Exp", "Mean", "Neg", "Pack", "Pad", "PadV2", "Slice", "Split", "Sub", "Sum")},
    **{name: name.upper() for name in ("Fill", "Select", "Tile", "Transpose", "Unpack")},
    "AddN": "ADD_N",
    "AddV2": "ADD",
    "ConcatV2": "CONCATENATION",
    "GatherV2": "GATHER",
    "RealDiv": "DIV",
    "ReverseV2": "REVERSE_V2",
    "SelectV2": "SELECT_V2",
    "SplitV": "SPLIT_V",
    "StridedSlice": "STRIDED_SLICE",
    "ZerosLike": "ZEROS_LIKE",
    **{name: name for name in TENSORFLOW_KINDS},
}
_LAST_INPUT_IS_AXIS = ("ConcatV2", "GatherV2")


def has_any(file: File) -> bool:
    return any(op.is_custom for graph in file.subgraphs for op in graph.operators)


def as_builtins(file: File, problem: str, remedy: str) -> File:
    """Any other custom operator is refused with these words."""
    graphs = [replace(graph, operators=[_builtin(op) for op in graph.operators]) for graph in file.subgraphs]
    if left := sorted({op.kind for graph in graphs for op in graph.operators if op.is_custom}):
        raise Refusal(f"{problem}: {', '.join(left)}", remedy)
    return replace(file, subgraphs=graphs)


def _builtin(op: Operator) -> Operator:
    is_complex = any(x.kind == "complex64" for x in (*op.inputs, *op.outputs) if x)
    if not op.is_custom or not is_complex or op.kind not in _BUILTINS:
        return op
    attributes: dict[str, Any] = flexbuffers.Loads(op.custom_options) if op.custom_options else {}
    # Those in capitals give types and counts, which the tensors show too.
    options = {"num_splits" if key == "num_split" else key: item for key, item in attributes.items() if key.islower()}
    inputs = op.inputs
    if op.kind in _LAST_INPUT_IS_AXIS:
        *inputs, axis = inputs
        if axis is None or axis.data is None:
            return op
        options["axis"] = axis.data.item()
    elif op.kind == "Pack":
        options["values_count"] = len(inputs)
    return Operator(_BUILTINS[op.kind], False, inputs, op.outputs, options, frozenset(k for k in options if options[k]))
