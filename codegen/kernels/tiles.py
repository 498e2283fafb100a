"""The cost model that sizes a matrix product's register tile, and the candidates that tuning may prefer."""

from dataclasses import dataclass

from codegen.planning.tasks import Task
from codegen.targets import Target
from codegen.targets.description import Dot
from midlevel_tosa.ops.window import windows

_MAX_ROWS, _MAX_VECTORS = 16, 8
_CANDIDATES = 6


@dataclass(frozen=True)
class Tile:
    """The sums that are held in registers at once."""

    rows: int
    vectors: int

    def __str__(self) -> str:
        return f"{self.rows}x{self.vectors}"


def shape_key(task: Task) -> str:
    """What a product's speed depends on. It has no names or weights, so it holds for any model."""
    assert task.anchor
    parts = [task.anchor.name, *(f"{view.dtype}{list(view.shape)}" for view in task.sources), f"to {list(task.shape)}"]
    if task.anchor.name == "conv2d":
        parts += [f"s{w.stride}d{w.dilation}p{w.before},{w.after}" for w in windows(task.anchor)]
    parts += ["ring"] * (task.ring_axis is not None) + [f"+{len(task.chain)} ops"] * bool(task.chain)
    return " ".join(parts).replace(", ", ",")


def candidate_tiles(target: Target, rows: int, vectors: int, is_float: bool, dot: Dot | None) -> list[Tile]:
    """A few that fit the registers, starting with the one that takes the fewest issue slots.

    Slots go to multiply-adds, loads, and stalls for want of independent sums.
    """

    def cost(tile: Tile) -> tuple[float, int]:
        full, rest = divmod(vectors, tile.vectors)
        blocks = [tile.vectors] * full + [rest] * bool(rest)
        slots = sum(max(tile.rows * n, tile.rows + n, target.accumulators) + (tile.rows + n) / 4 + 0.5 for n in blocks)
        return -(-rows // tile.rows) * slots, tile.rows * tile.vectors

    registers = target.float_registers if is_float else target.registers
    if dot and dot.tiles:
        # A row costs about as many instructions as loading and unpacking a vector of weights.
        tiles = [Tile(n, min(v, vectors)) for most, v in dot.tiles for n in range(1, min(most, rows) + 1)]
        tiles.sort(key=lambda t: -(-rows // t.rows) * (3 * t.vectors + t.rows * (1 + 2 * t.vectors) + 1) / t.vectors)
    elif rows == 1:
        # Widening float16 is slower than multiplying it, so few sums suffice, and LLVM would spill more.
        widths = (6 if target.half_weights else max(target.accumulators * 3 // 2, 6), 8, 4, 16, 2, 6)
        tiles = [Tile(1, -(-vectors // -(-vectors // min(width, registers - 2)))) for width in widths]
    else:
        heights, breadths = range(1, min(rows, _MAX_ROWS) + 1), range(1, min(vectors, _MAX_VECTORS) + 1)
        room = registers - 2 * (target.lanes == 1)
        tiles = sorted((Tile(n, v) for n in heights for v in breadths if (n + 1) * v < room), key=cost)
        # Tiles of one width behave alike, so the best of a few widths come before the runners-up.
        tiles = sorted({tile.vectors: tile for tile in reversed(tiles)}.values(), key=tiles.index)[:4] + tiles
    return list(dict.fromkeys(tiles))[:_CANDIDATES]
