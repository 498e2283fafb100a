"""The StableHLO operators that exporters leave among the builtins, most often within a composite."""

from frontends.layers import padding
from frontends.tflite.node import TfliteNode, lowering
from midlevel_tosa.builder import Builder
from midlevel_tosa.errors import require
from midlevel_tosa.ir import BOOL, Value

# For numbers, and for booleans.
_BINARY = {
    "STABLEHLO_ADD": ("add", "logical_or"),
    "STABLEHLO_AND": ("bitwise_and", "logical_and"),
    "STABLEHLO_MAXIMUM": ("maximum", "logical_or"),
    "STABLEHLO_MINIMUM": ("minimum", "logical_and"),
    "STABLEHLO_MULTIPLY": ("mul", "logical_and"),
}


@lowering(*_BINARY)
def _binary(b: Builder, node: TfliteNode) -> Value:
    return b.pointwise(_BINARY[node.kind][node[0].dtype == BOOL], node[0], node[1])


@lowering("STABLEHLO_PAD", any_type=True)
def _pad(b: Builder, node: TfliteNode) -> Value:
    """Padding goes between the elements too, and a negative amount crops."""
    x, fill = node[0], b.reshape(node[1], ())
    lows, highs, gaps = (node.get(name, []) for name in ("edge_padding_low", "edge_padding_high", "interior_padding"))
    require(len(lows) == len(highs) == len(gaps) == x.rank and min(gaps, default=0) >= 0, "the padding does not fit")
    amounts = []
    for axis, (low, high, gap) in enumerate(zip(lows, highs, gaps, strict=True)):
        if gap:
            after = [(0, gap * (i == axis + 1)) for i in range(x.rank + 1)]
            spread = padding.pad(b, b.unsqueeze(x, axis + 1), after, fill=fill)
            x = b.reshape(spread, x.type.with_dim(axis, x.shape[axis] * (gap + 1)).shape)
        amounts.append((low, high - gap))
    return padding.pad(b, x, amounts, fill=fill)
