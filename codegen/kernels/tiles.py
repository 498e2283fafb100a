"""The cost model that sizes a matrix product's register tile."""

from dataclasses import dataclass

from codegen.targets import Target

_MAX_ROWS, _MAX_VECTORS = 16, 8


@dataclass(frozen=True)
class Tile:
    """The sums that are held in registers at once."""

    rows: int
    vectors: int


def choose_tile(target: Target, rows: int, vectors: int) -> Tile:
    """The tile with the fewest issue slots: multiply-adds, loads, and stalls for want of independent sums."""

    def cost(tile: Tile) -> tuple[float, int]:
        full, rest = divmod(vectors, tile.vectors)
        blocks = [tile.vectors] * full + [rest] * bool(rest)
        slots = sum(max(tile.rows * n, tile.rows + n, target.accumulators) + (tile.rows + n) / 4 + 0.5 for n in blocks)
        return -(-rows // tile.rows) * slots, tile.rows * tile.vectors

    if rows == 1:
        blocks = -(-vectors // (target.accumulators + target.accumulators // 2))
        return Tile(1, -(-vectors // blocks))
    tiles = [Tile(n, v) for n in range(1, min(rows, _MAX_ROWS) + 1) for v in range(1, min(vectors, _MAX_VECTORS) + 1)]
    return min((tile for tile in tiles if (tile.rows + 1) * tile.vectors < target.registers), key=cost)
