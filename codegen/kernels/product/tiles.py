"""The register tiles that a matrix product may use. The cost model ranks them, and tuning may prefer another."""

from dataclasses import dataclass
from itertools import product

from codegen import cost
from codegen.kernels.scheduling import LOOP_INSTRUCTIONS, PRODUCTS
from codegen.loops.expr import Type
from codegen.policy import Policy
from codegen.targets.description import Dot, Target
from codegen.tasks.tree import Task
from midlevel_tosa.ir import F32
from midlevel_tosa.ops.receptive_field import receptive_fields

_MAX_ROWS, _MAX_VECTORS = 16, 8
_CANDIDATES = 6
_MIN_LOADS = 6
# In a block of frames, tiles of these heights that leave half of the registers free are preferred by this factor.
# Taller ones waste work on short calls, LLVM spills fuller ones, and GCC loads a weight again for each of two rows.
_BLOCK_ROWS, _FRAGILE = range(4, 9), 1.2
_LOOP_CYCLES = 6  # two pointers, a comparison and a taken branch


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
        parts += [f"s{w.stride}d{w.dilation}p{w.before},{w.after}" for w in receptive_fields(task.anchor)]
    parts += ["ring"] * (task.ring_axis is not None) + [f"+{len(task.chain)} ops"] * bool(task.chain)
    return " ".join(parts).replace(", ", ",")


def scheduled_tiles(target: Target, rows: int, channels: int) -> list[Tile]:
    """The same choice as below for such floats. Nothing overlaps, so a step takes the sum of its instructions."""

    def spare(height: int, width: int) -> int:
        return target.float_registers - PRODUCTS - height * width

    def step(height: int, width: int) -> float:
        loads = height + width
        first_loads = loads / spare(height, width)  # each of which takes a cycle more
        return (2 * height * width + loads) * (1 + _LOOP_CYCLES / LOOP_INSTRUCTIONS) + first_loads

    def total(tile: Tile) -> tuple[float, int]:
        full, rest = divmod(channels, tile.vectors)
        across = full * step(tile.rows, tile.vectors) + (step(tile.rows, rest) if rest else 0)
        return -(-rows // tile.rows) * across, tile.rows * tile.vectors

    sizes = product(range(1, min(rows, _MAX_ROWS) + 1), range(1, min(channels, target.float_registers) + 1))
    # Each weight of a lone row is used once, so those need not all be loaded together.
    tiles = [Tile(n, v) for n, v in sizes if spare(n, v) >= (n + v if n > 1 else _MIN_LOADS)]
    return sorted(tiles, key=total)[:_CANDIDATES]


def candidate_tiles(
    target: Target,
    policy: Policy,
    rows: int,
    vectors: int,
    type: Type,
    dot: Dot | None,
    words: int,
    in_block: bool = False,
) -> list[Tile]:
    """A few that fit the registers, cheapest first, for a result of `rows` by `vectors` sums of this type.

    Each sum takes `words` registers.
    """

    def total(tile: Tile) -> tuple[float, int]:
        full, rest = divmod(vectors, tile.vectors)
        across = sum(cost.of_tile(target, tile.rows, n, type) for n in [tile.vectors] * full + [rest] * bool(rest))
        if (
            in_block
            and policy.spends_memory
            and not (tile.rows in _BLOCK_ROWS and 2 * tile.rows * tile.vectors <= registers)
        ):
            across *= _FRAGILE
        return -(-rows // tile.rows) * across, tile.rows * tile.vectors

    registers = target.float_registers if type.dtype == F32 else target.registers
    room = registers - 2 * (target.lanes == 1)
    if dot and dot.form == "pairs":
        room -= registers // 4  # for the products, and the operands' second halves
    if dot and dot.tiles:
        tiles = [Tile(n, min(v, vectors)) for most, v in dot.tiles for n in range(1, min(most, rows) + 1)]
        tiles.sort(key=lambda t: -(-rows // t.rows) * cost.of_scalar_tile(target, t.rows, t.vectors) / t.vectors)
    elif rows == 1:
        # Widening float16 is slower than multiplying it, so few sums suffice, and LLVM would spill more.
        widths = (6 if policy.half_weights else max(target.accumulators * 3 // 2, 6), 8, 4, 16, 2, 6)
        most = registers - 2 if words == 1 else max(1, (room - 3) // words)
        tiles = [Tile(1, -(-vectors // -(-vectors // min(width, most)))) for width in widths]
    else:
        heights, breadths = range(1, min(rows, _MAX_ROWS) + 1), range(1, min(vectors, _MAX_VECTORS) + 1)
        tiles = sorted((Tile(n, v) for n in heights for v in breadths if (n * words + 1) * v < room), key=total)
        # Tiles of one width behave alike, so the best of a few widths come before the runners-up.
        tiles = sorted({tile.vectors: tile for tile in reversed(tiles)}.values(), key=tiles.index)[:4] + tiles
    return list(dict.fromkeys(tiles))[:_CANDIDATES]
