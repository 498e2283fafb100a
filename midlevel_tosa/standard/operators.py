"""The 75 operators of TOSA 1.0: their operands and attributes in order, and their numbers in a flatbuffer."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum, auto


class Kind(Enum):
    """What an attribute holds in `Operator.attrs`."""

    INT = auto()
    INTS = auto()  # a tuple
    BOOL = auto()
    ELEMENT = auto()  # an Element
    CHOICE = auto()  # one of the strings in CHOICES
    NUMBER = auto()  # an int or float of the first input's type; bytes in a flatbuffer
    TEXT = auto()
    BYTES = auto()


# In a flatbuffer, a choice is its place here, counted from 1.
CHOICES = {
    "nan_mode": ("PROPAGATE", "IGNORE"),
    "mode": ("NEAREST", "BILINEAR"),
    "rounding_mode": ("SINGLE_ROUND", "INEXACT_ROUND", "DOUBLE_ROUND"),
}

KINDS = {
    "axis": Kind.INT,
    **dict.fromkeys(("kernel", "stride", "pad", "out_pad", "dilation", "perms"), Kind.INTS),
    **dict.fromkeys(("local_bound", "inverse", "round", "scale32", "per_channel"), Kind.BOOL),
    **dict.fromkeys(("input_unsigned", "output_unsigned"), Kind.BOOL),
    "acc_type": Kind.ELEMENT,
    **dict.fromkeys(CHOICES, Kind.CHOICE),
    **dict.fromkeys(("min_val", "max_val"), Kind.NUMBER),
    **dict.fromkeys(("operator_name", "domain_name"), Kind.TEXT),
    "implementation_attrs": Kind.BYTES,
}

# MLIR text may leave these out.
DEFAULTS = {"nan_mode": "PROPAGATE", "local_bound": False}


@dataclass(frozen=True)
class Signature:
    """`number` is both the flatbuffer's operator code and the tag of its attribute table.

    That table's fields are `attrs` and then the names of the `regions`, in order. An input whose name starts with
    `*` stands for any number of them. `outputs` is None where it varies.
    """

    name: str
    number: int
    inputs: tuple[str, ...]
    attrs: tuple[str, ...]
    regions: tuple[str, ...]
    outputs: int | None


_CONVOLUTION = "input weight bias input_zp weight_zp"
_WINDOW = "pad stride dilation local_bound acc_type"
_ONE, _TWO = "input1", "input1 input2"

# Name, inputs and attributes, in the order of their numbers.
_ROWS = [
    ("argmax", "input", "axis nan_mode"),
    ("avg_pool2d", "input input_zp output_zp", "kernel stride pad acc_type"),
    *[(name, _CONVOLUTION, _WINDOW) for name in ("conv2d", "conv3d", "depthwise_conv2d")],
    ("fft2d", "input_real input_imag", "inverse local_bound"),
    ("matmul", "a b a_zp b_zp", ""),
    ("max_pool2d", "input", "kernel stride pad nan_mode"),
    ("rfft2d", "input_real", "local_bound"),
    ("transpose_conv2d", _CONVOLUTION, "out_pad stride local_bound acc_type"),
    ("clamp", "input", "min_val max_val nan_mode"),
    *[(name, "input", "") for name in ("erf", "sigmoid", "tanh")],
    ("add", _TWO, ""),
    ("arithmetic_right_shift", _TWO, "round"),
    *[(name, _TWO, "") for name in ("bitwise_and", "bitwise_or", "bitwise_xor", "intdiv", "logical_and")],
    *[(name, _TWO, "") for name in ("logical_left_shift", "logical_right_shift", "logical_or", "logical_xor")],
    *[(name, _TWO, "nan_mode") for name in ("maximum", "minimum")],
    ("mul", "input1 input2 shift", ""),
    *[(name, _TWO, "") for name in ("pow", "sub")],
    ("table", "input1 table", ""),
    *[(name, _ONE, "") for name in ("abs", "bitwise_not", "ceil", "clz", "cos", "exp", "floor", "log", "logical_not")],
    ("negate", "input1 input1_zp output_zp", ""),
    *[(name, _ONE, "") for name in ("reciprocal", "rsqrt", "sin")],
    ("select", "input1 input2 input3", ""),
    *[(name, _TWO, "") for name in ("equal", "greater", "greater_equal")],
    *[(name, "input", "axis") for name in ("reduce_all", "reduce_any")],
    *[(name, "input", "axis nan_mode") for name in ("reduce_max", "reduce_min")],
    *[(name, "input", "axis") for name in ("reduce_product", "reduce_sum")],
    ("concat", "*input1", "axis"),
    ("pad", "input1 padding pad_const", ""),
    ("reshape", "input1 shape", ""),
    ("reverse", _ONE, "axis"),
    ("slice", "input1 start size", ""),
    ("tile", "input1 multiples", ""),
    ("transpose", _ONE, "perms"),
    ("gather", "values indices", ""),
    ("scatter", "values_in indices input", ""),
    ("resize", "input scale offset border", "mode"),
    ("cast", "input", ""),
    (
        "rescale",
        "input multiplier shift input_zp output_zp",
        "scale32 rounding_mode per_channel input_unsigned output_unsigned",
    ),
    ("const", "", ""),
    ("identity", _ONE, ""),
    ("custom", "*input_list", "operator_name domain_name implementation_attrs"),
    ("cond_if", "condition *input_list", ""),
    ("while_loop", "*input_list", ""),
    ("variable", "", ""),
    ("variable_write", _ONE, ""),
    ("variable_read", "", ""),
    ("const_shape", "", ""),
]
_REGIONS = {"cond_if": ("then_graph", "else_graph"), "while_loop": ("cond_graph", "body_graph")}
_OUTPUTS = {"fft2d": 2, "rfft2d": 2, "variable": 0, "variable_write": 0, "custom": None, **dict.fromkeys(_REGIONS)}

OPERATORS = {
    name: Signature(
        name, number, tuple(inputs.split()), tuple(attrs.split()), _REGIONS.get(name, ()), _OUTPUTS.get(name, 1)
    )
    for number, (name, inputs, attrs) in enumerate(_ROWS, 1)
}
BY_NUMBER = {signature.number: signature for signature in OPERATORS.values()}
