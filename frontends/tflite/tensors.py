"""A tensor as a .tflite file describes it, and the decoding of its bytes."""

import re
from dataclasses import dataclass, field

import numpy as np

from midlevel_tosa.errors import Refusal
from midlevel_tosa.ir import DTYPE_NAMES, I8, I16, U8, Array, DType

NARROW = (I8, U8, I16)
"""The types of quantized activations."""

# The types that only constants may have, and what the graph holds them as.
_HELD_AS = {"float16": "float32", "bfloat16": "float32", "float64": "float32"}
_HELD_AS |= {"int2": "int8", "int4": "int8", "uint4": "uint8"}
_PACKED_BITS = {"int2": 2, "int4": 4, "uint4": 4}


@dataclass(frozen=True, eq=False)
class Tensor:
    """An activation's `shape` may be false: trust the Value's."""

    name: str
    kind: str
    """The file's element type, such as "float32" or "resource"."""
    shape: tuple[int, ...]
    signature: tuple[int, ...]
    """The shape, with -1 for free dimensions."""
    scales: Array
    """float32. Empty if the tensor is not quantized."""
    zero_points: Array
    """int64, one for each scale."""
    quantized_axis: int
    is_variable: bool
    data: Array | None = field(repr=False)
    """Dense, and with every digit that the file has."""
    has_rank: bool = True
    """Tells a scalar from a tensor of unknown rank. Older files have False throughout."""
    fault: str | None = None
    """Why a sound tensor cannot be used. It is no matter unless the converted signature does use it."""

    @property
    def dtype(self) -> DType:
        for dtype in DTYPE_NAMES:
            if dtype.name == _HELD_AS.get(self.kind, self.kind) and (self.data is not None or self.kind == dtype.name):
                return dtype
        remedy = "Export the model with float32, int8, int16 or int32 tensors."
        raise Refusal(f"the tensor {self.name!r} holds {self.kind}, which is not supported", remedy)

    @property
    def is_quantized(self) -> bool:
        return self.scales.size > 0

    @property
    def scale(self) -> float:
        """The first scale, which is what TFLite Micro reads wherever it expects only one."""
        if not self.is_quantized or not 0 < self.scales[0] < np.inf:
            raise Refusal(f"the tensor {self.name!r} has no valid scale", "Quantize the model again.")
        return float(self.scales[0])

    @property
    def zero_point(self) -> int:
        return int(self.zero_points[0]) if self.is_quantized else 0

    def means_the_same_as(self, other: "Tensor") -> bool:
        """Whether equal bytes are equal numbers in both."""
        described = [(x.kind, x.quantized_axis, *x.scales, *x.zero_points) for x in (self, other)]
        return described[0] == described[1]


def decode(raw: Array, kind: str, count: int) -> Array | None:
    """The first `count` elements, or None for a type that is not read. Raises ValueError if there are fewer."""
    if bits := _PACKED_BITS.get(kind):  # the low bits of a byte come first
        raised = np.stack([raw << shift for shift in range(8 - bits, -1, -bits)], -1).view(_HELD_AS[kind])
        return np.asarray((raised >> (8 - bits)).ravel()[:count].reshape(count))
    if kind == "bool":
        return np.asarray(raw[:count].reshape(count) != 0)
    if kind == "bfloat16":
        return (np.frombuffer(raw.tobytes(), np.uint16, count).astype(np.uint32) << 16).view(np.float32)
    if not re.fullmatch(r"u?int(8|16|32|64)|float(16|32|64)|complex64", kind):
        return None
    stored = np.frombuffer(raw.tobytes(), kind, count)
    return stored.astype(np.float32) if kind == "float16" else stored
