"""All that we know about a processor. What the user wants of the code is apart, in `codegen.policy`."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from codegen.loops.expr import Access, Op, Type
from codegen.targets.board import Board
from codegen.targets.stack import StackReader
from codegen.targets.timings import Timings
from midlevel_tosa.ir import DType


@dataclass(frozen=True)
class Native:
    """A target's own spelling of a primitive, as in `loops.primitives`. An empty one keeps the portable spelling.

    For a load or a store, {0} is the address, {1} the value stored, {count} the number of lanes and
    {offset} the access's offset. For a gather, {1} lists the lanes' offsets in bytes. For a shift whose key ends in
    "_immediate", {1} is the size of its constant count.
    """

    c: str = ""
    llvm: str = ""
    fenced: str = ""
    """C statements that return the same, for use under -ffast-math, where `c` might be rewritten."""


COUNT_LEADING_ZEROS = Native("{0} ? __builtin_clz((uint32_t){0}) : 32")


@dataclass(frozen=True)
class Dot:
    """An instruction that adds `depth` products of small integers to each 32-bit lane.

    The input is staged as `operand`, shifted into its range. Weights are stored as int8 where they fit, and loaded as
    `weight`. `form` says where the products of one sum come from:

    - "lanes": one word of input, in every lane, with a word of weights for each channel;
    - "planes": the same, but a vector of weights holds every channel's first weight, and then their second;
    - "pairs": two inputs in every 16-bit lane, with two weights for each channel, and then the next two. The four
      products are added in pairs in 16 bits, so no weight may be -128;
    - "halves": two words of input, with the even and the odd bytes of one word of weights;
    - "across": whole vectors of both, summed into a scalar.
    """

    primitive: str
    depth: int
    operand: DType
    weight: DType
    form: str = "lanes"
    tiles: tuple[tuple[int, int], ...] = ()
    """The largest (rows, vectors) that fit the registers, where the usual count does not tell."""

    @property
    def sums_in_vectors(self) -> bool:
        return self.form in ("lanes", "planes", "pairs")


SLOW_PRIMITIVES = {
    **dict.fromkeys(("div_f32", "sqrt_f32"), 14),
    **dict.fromkeys(("div_i32", "rem_i32", "div_i64", "rem_i64"), 7),
    **{"sin_f32": 80, "cos_f32": 80, "pow_f32": 250, "rem_f32": 55},
}
"""A Cortex-M4's cycles for its dividers, and its instructions for newlib's functions. Others start from these."""
SOFT_FLOATS = SLOW_PRIMITIVES | {
    **dict.fromkeys(("lt_f32", "le_f32", "eq_f32", "ne_f32", "min_f32", "max_f32"), 35),
    **{"add_f32": 65, "sub_f32": 90, "mul_f32": 115, "fma_f32": 180, "div_f32": 380, "sqrt_f32": 320},
    **{"sin_f32": 2250, "cos_f32": 2250, "pow_f32": 9000},
}
"""Without a floating-point unit: about the instructions that libgcc and newlib take on a Cortex-M0."""


@dataclass(frozen=True)
class Costs:
    """The prices of `codegen.cost`: cycles if the target has `timings`, or else simple instructions."""

    load: int = 1
    lone_load: int = 0
    """What a load adds unless it comes right after another, with which it is pipelined."""
    store: int = 1
    branch: int = 1
    loop: int = 2
    """For each turn."""
    call: int = 8
    """Each argument adds 1."""
    primitives: Mapping[str, int] = field(default_factory=SLOW_PRIMITIVES.copy)
    """Those that cost more than 1, by their operands' type: "div_f32x8", or "div_f32" for any number of lanes."""
    uncached_load: int = 16
    """Of a vector of weights, where a layer's do not fit `Target.cache`."""
    handover: int = 1500
    """Of a result, to another core."""
    launch: int = 100_000
    """Of an OpenCL kernel, with the wait for its results: some tens of microseconds, whatever it does."""

    def of(self, primitive: str, type: Type) -> int:
        name = primitive.removesuffix("_now")
        return self.primitives.get(f"{name}_{type}") or self.primitives.get(f"{name}_{type.element}", 1)


@dataclass(frozen=True, eq=False)
class Target:
    name: str
    triple: str
    """In all four parts: llvmlite does not normalise it, and would miss the float ABI in a shorter one."""
    cpu: str = ""
    features: str = ""
    abi: str = ""
    """LLVM's name for it, where the triple does not tell."""
    cflags: tuple[str, ...] = ()
    c_condition: str = ""
    """The preprocessor test under which the C uses vectors and intrinsics, and not their scalar definitions."""
    c_header: str = ""
    pointer_bits: int = 64
    has_fpu: bool = True
    widths: tuple[int, ...] = (1,)
    """The lanes of its vectors of 32-bit numbers, ascending."""
    registers: int = 16
    """Vector registers, or integer ones if it has no vectors."""
    float_registers: int = 16
    unaligned_words: bool = True
    """Whether one instruction loads 32 bits from any address."""
    reach: int = 0
    """How many elements from its pointer a vector access can reach, if that is few."""
    divides_vectors: bool = True
    flushes_vectors: bool = False
    """Whether its vector instructions take subnormal floats for zero, in any mode."""
    shifts_each_lane: bool = True
    """Whether one instruction shifts each lane by a count of its own."""
    accumulators: int = 4
    """Independent sums needed to hide the latency of a multiply-add."""
    alignment: int = 8
    """Bytes, for weights and large buffers."""
    has_ample_memory: bool = False
    """Whether it is an application processor, on which memory is worth trading for speed."""
    cache: int = 1 << 19
    """Bytes of the largest cache that a core has to itself. It matters only if it `has_ample_memory`."""
    dots: tuple[Dot, ...] = ()
    """Best first."""
    natives: dict[str, Native] = field(default_factory=dict)
    """By `native_key`."""
    flush_to_zero: Native | None = None
    """Where subnormal floats are slow: the definitions of `flush_to_zero`, which turns that mode on and gives the
    former one, and of `restore_float_mode`, which takes it."""
    costs: Costs = field(default_factory=Costs)
    timings: Timings | None = None
    """Without them, `bench`, `--tune` and `costs` go by instructions rather than cycles."""
    stack_reader: StackReader | None = None
    """Without one, the stack that an object needs is not reported."""
    board: Board | None = None
    """Without one, its code can be run only on a machine of its own kind."""
    sized_as: str = ""
    """Only where LLVM has no back end for it: the target whose object serves to estimate the size of its code."""
    chip: str = ""
    """The name of a chip or a board, if it was asked for by that."""

    @property
    def title(self) -> str:
        return f"{self.chip} ({self.name})" if self.chip else self.name

    @property
    def lanes(self) -> int:
        return self.widths[-1]

    @property
    def cost_unit(self) -> str:
        """What the cost model counts."""
        return "cycles" if self.timings else "instructions"

    @property
    def bare_metal(self) -> bool:
        """Whether there is no operating system to call."""
        return "-none-" in self.triple or self.triple.startswith("wasm")

    @property
    def has_routines(self) -> bool:
        """Whether it has the instructions that `kernels.dsp` is written for."""
        return "fma_high_i32" in self.natives

    def has(self, primitive: str, type: Type) -> bool:
        return f"{primitive}_{type}" in self.natives

    def lanes_for(self, count: int) -> int:
        """The narrowest vector that holds `count` elements, or else the widest."""
        return next((lanes for lanes in self.widths if lanes >= count), self.lanes)


def native_key(item: Op | Access, verb: str = "") -> str:
    """For example "fma_f32x8", "convert_i32x8_f32x8", "load_i32x8_i8" and "store_f32x8_first"."""
    if isinstance(item, Op):
        source = item.args[-1].type
        return f"{item.name}_{source}" + (f"_{item.type}" if item.name in ("convert", "bitcast", "splat") else "")
    memory = "" if item.memory == item.type.dtype else f"_{item.type.of(item.memory).element}"
    partial = "_strided" if item.stride != 1 else "" if item.is_whole else "_first"
    return f"{verb}_{item.type}{memory}{partial}"
