"""What the two readers share: their refusals, and constants as bytes."""

import math
from collections.abc import Sequence

import numpy as np

from midlevel_tosa import limits
from midlevel_tosa.errors import Refusal
from midlevel_tosa.ir import Array
from midlevel_tosa.standard.module import STORAGE, Element

FREE = -1
"""A dimension that the file leaves open."""
MAX_RANK = 6  # as in the specification's 8K level
SUPPORTED = frozenset(STORAGE) - {Element.INT4, Element.FP16}
GIVE_THE_SOURCE = "give the ONNX, Keras or TFLite file that it was made from"


def damaged(problem: str) -> Refusal:
    return Refusal(f"the file is damaged: {problem}", "Export or download the model again.")


def before_1_0(evidence: str) -> Refusal:
    problem = f"the file is in a version of TOSA before 1.0, which is not supported: {evidence}"
    return Refusal(problem, f"Export it again with tools that write TOSA 1.0, or {GIVE_THE_SOURCE}.")


def other_type(name: str) -> Refusal:
    remedy = "Export the model with float32, bool, or integers of 8, 16, 32 or 48 bits."
    return Refusal(f"the element type {name} is not supported", remedy)


def other_operator(name: str) -> Refusal:
    return Refusal(f"the operator {name} is not part of TOSA 1.0", "Lower the whole model to TOSA 1.0.")


def unranked() -> Refusal:
    return Refusal("a tensor has no shape", "Give the inputs shapes, then run `tosa-opt --tosa-infer-shapes`.")


def checked_shape(shape: Sequence[int]) -> tuple[int, ...]:
    limits.check(len(shape), MAX_RANK, "axes", f"a tensor of rank {len(shape)}", "Merge some of its axes.")
    if any(dim < 1 and dim != FREE for dim in shape):
        raise Refusal(f"TOSA allows no tensor of shape {list(shape)}", "Give every axis at least one element.")
    limits.check_tensor([abs(dim) for dim in shape])
    return tuple(shape)


def width(element: Element) -> int:
    """The bytes that a file takes for one element."""
    return 6 if element == Element.INT48 else STORAGE[element].itemsize


def decoded(raw: bytes, element: Element, shape: tuple[int, ...]) -> Array:
    """Little-endian elements, which padding may follow."""
    count, size = math.prod(shape), width(element)
    if FREE in shape or not count * size <= len(raw) <= count * size + 8:
        raise damaged(f"a constant of shape {list(shape)} has {len(raw)} bytes")
    octets = np.frombuffer(raw, np.uint8, count * size)
    if element == Element.BOOL:
        return np.asarray(octets != 0).reshape(shape)
    if element == Element.INT48:
        return np.asarray(np.pad(octets.reshape(count, 6), ((0, 0), (2, 0))).view("<i8") >> 16).reshape(shape)
    return octets.view(STORAGE[element].newbyteorder("<")).astype(STORAGE[element]).reshape(shape)
