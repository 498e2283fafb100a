"""Which operators can be converted, and the refusal that names all the others at once."""

import re
from collections.abc import Iterable

from frontends.tflite import (  # noqa: F401
    control,
    elementwise,
    integer,
    network,
    recurrent,
    resizing,
    shapes,
    signals,
    slicing,
    sorting,
    stablehlo,
)
from frontends.tflite.files import Operator
from frontends.tflite.inlining import COMPOSITE
from frontends.tflite.node import LOWERINGS, QUANTIZED_LOWERINGS, lowering_of
from frontends.tflite.patterns import OWN_KINDS
from midlevel_tosa.errors import Refusal

LEFT_OUT = {
    "CIRCULAR_BUFFER": "A custom operator that works by stopping the interpreter halfway through a call.",
    "Signal*": "Custom operators of the audio front end. Compute the features outside the model.",
    "TFLM_DECODE": "A custom operator that unpacks compressed weights. Convert the model before it is compressed.",
    "TFLite_Detection_PostProcess": "A custom operator. Decode and suppress the boxes outside the model.",
    "ethos-u": "A custom operator that holds code for an NPU. Convert the model that Vela was given.",
}
"""The operators of TFLite Micro that are not converted, and why. None of them is a builtin."""

_NPU = re.compile(r"ethos-u|edgetpu-custom-op|neutron.*|vsi-npu|nbg|DISPATCH_OP", re.IGNORECASE)
_REMEDIES = {
    "Flex operator": "Export with supported_ops=[tf.lite.OpsSet.TFLITE_BUILTINS] and a fixed batch size, "
    "or give the Keras model itself.",
    "custom operator": "Export the model with builtin operators only, and compute the rest outside it.",
    "unsupported operator": "Replace those layers, or cut them off the model and compute them outside it.",
    "unsupported quantized operator": "Keep those layers in float when quantizing.",
    "unsupported float operator": "Quantize those layers to int8.",
}


def supported() -> list[str]:
    """The builtin operators that can be converted."""
    return sorted({*LOWERINGS, *QUANTIZED_LOWERINGS, COMPOSITE} - {*OWN_KINDS, *signals.TENSORFLOW_KINDS})


def _fault(op: Operator) -> str | None:
    if op.is_custom:
        return "Flex operator" if op.kind.startswith("Flex") else "custom operator"
    if op.kind not in LOWERINGS and op.kind not in QUANTIZED_LOWERINGS:
        return "unsupported operator"
    return None if lowering_of(op) else f"unsupported {'quantized' if op.is_quantized else 'float'} operator"


def check_operators(operators: Iterable[Operator]) -> None:
    faults: dict[str, dict[str, list[str]]] = {}
    for op in operators:
        if op.is_custom and _NPU.fullmatch(op.kind):
            remedy = "Give the .tflite file from before the NPU's compiler, such as Vela or edgetpu_compiler, ran."
            raise Refusal(f"the model is already compiled for an NPU (its operator {op.kind})", remedy)
        if fault := _fault(op):
            faults.setdefault(fault, {}).setdefault(op.kind, []).append(op.location.name)
    problems = []
    for fault, kinds in faults.items():
        listed = [
            f"{kind} (layer {names[0]!r}{f' and {len(names) - 1} more' if names[1:] else ''})"
            for kind, names in kinds.items()
        ]
        problems.append(f"{fault}{'s' if listed[1:] else ''}: {', '.join(listed)}")
    if problems:
        raise Refusal("; ".join(problems), " ".join(_REMEDIES[fault] for fault in faults))
