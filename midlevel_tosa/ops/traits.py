"""What passes may assume of an operator. They ask for a trait, and so serve operators that they have never heard of."""

from enum import StrEnum, auto


class Trait(StrEnum):
    @staticmethod
    def _generate_next_value_(name: str, start: int, count: int, last_values: list[str]) -> str:
        return name  # in capitals, so that no trait equals an operator's name

    POINTWISE = auto()
    """Element i of the result depends on element i of each operand alone, after broadcasting."""
    COMMUTATIVE = auto()
    """Its two operands may change places."""
    ADDITIVE = auto()
    """A sum or a difference of its two operands."""
    RING = auto()
    """An addition, subtraction or multiplication. On integers, the low bits depend on the operands' low bits alone."""
    ROUNDS = auto()
    """It may round floats to whole numbers, so a tiny change of an operand can change the result by 1."""
    COMPARES = auto()
    """The result depends on which of some elements is the larger."""
    SELECTS = auto()
    """It picks the largest or the smallest of some elements or bounds, so it commutes with any increasing function."""
    REQUANTIZES = auto()
    """It only changes a number's type, scale or range, as quantization does around a value."""
    GATE = auto()
    """An activation with results from 0 to 1, which say how much of another value passes."""

    MOVES = auto()
    """It computes nothing: it copies elements of its first operand, or of all those that it joins, or a constant.
    The ONNX importer runs such an operator on the integers behind a dequantized tensor."""
    VIEW = auto()
    """The result is its operand's memory, read with other strides and from another start."""
    RELAYOUT = auto()
    """It only reorders, splits or merges axes: each element is kept, once."""
    REPEATS = auto()
    """It repeats elements, so a small operand may give a large result."""
    UPDATES = auto()
    """The result is the first operand with a part overwritten."""
    KEEPS_AXES = auto()
    """It moves or mixes elements along an axis, but axis i of the result still means what the operand's did."""

    REDUCTION = auto()
    """It combines the elements along `axis` into one, with the operator that `OpDef.combiner` names."""
    IMAGE = auto()
    """The first operand and the result are NHWC images."""
    SLIDING = auto()
    """Each result reads a receptive field that slides over an image, as `ops/receptive_field.py` describes."""
    CONTRACTION = auto()
    """It sums products of its first two operands, less their zero points."""
    WEIGHTED = auto()
    """A contraction of an input, weights and a bias, with the output channels on the result's last axis."""

    MEMORY = auto()
    """It keeps state from one tick to the next."""
    SAMPLES = auto()
    """It passes its operands' elements on unchanged, on some ticks only or on later ones."""
    SYMBOLIC = auto()
    """`OpDef.evaluate` also works on object arrays of Lengths, so that shape arithmetic on T folds."""
