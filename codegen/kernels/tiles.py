"""The cost model that sizes a matrix product's register tile."""

from dataclasses import dataclass

from codegen.targets import Target
from codegen.targets.description import Dot

_MAX_ROWS, _MAX_VECTORS = 16, 8


@dataclass(frozen=True)
class Tile:
    """The sums that are held in registers at once."""

    rows: int
    vectors: int


def choose_tile(target: Target, rows: int, vectors: int, is_float: bool, dot: Dot | None) -> Tile:
    """The tile with the fewest issue slots: multiply-adds, loads, and stalls for want of independent sums."""

    def cost(tile: Tile) -> tuple[float, int]:
        full, rest = divmod(vectors, tile.vectors)
        blocks = [tile.vectors] * full + [rest] * bool(rest)
        slots = sum(max(tile.rows * n, tile.rows + n, target.accumulators) + (tile.rows + n) / 4 + 0.5 for n in blocks)
        return -(-rows // tile.rows) * slots, tile.rows * tile.vectors

    registers = target.float_registers if is_float else target.registers
    if dot and dot.tiles:
        # A row costs about as many instructions as loading and unpacking a vector of weights.
        tiles = [Tile(n, min(v, vectors)) for most, v in dot.tiles for n in range(1, min(most, rows) + 1)]
        return min(
            tiles, key=lambda t: -(-rows // t.rows) * (3 * t.vectors + t.rows * (1 + 2 * t.vectors) + 1) / t.vectors
        )
    if rows == 1:
        blocks = -(-vectors // min(max(target.accumulators * 3 // 2, 6), registers - 2))
        return Tile(1, -(-vectors // blocks))
    tiles = [Tile(n, v) for n in range(1, min(rows, _MAX_ROWS) + 1) for v in range(1, min(vectors, _MAX_VECTORS) + 1)]
    return min(
        (tile for tile in tiles if (tile.rows + 1) * tile.vectors < registers - 2 * (target.lanes == 1)), key=cost
    )
