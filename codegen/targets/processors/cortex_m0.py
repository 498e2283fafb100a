"""Cortex-M0: eight low registers, aligned accesses only, and floats and division in software."""

from codegen.targets.board import MIB, Board
from codegen.targets.description import Costs, Target
from codegen.targets.families import arm
from codegen.targets.timings import CORTEX_M0_PLUS

# A true Cortex-M0, which traps unaligned accesses, with far more memory than the real chip.
_BOARD = Board(
    arm.CORTEX_M_TOOLCHAIN,
    arm.QEMU,
    "microbit",
    boot=0,
    origin=0x2000_0000,
    size=256 * MIB,
    counter_hz=16_000_000,
    options=("-global", f"nrf51-soc.sram-size={256 * MIB}"),
)
# Cycles of a Cortex-M0+, as traced. They include what its few registers and addressing modes add.
_COSTS = Costs(
    load=4,
    store=4,
    branch=3,
    loop=6,
    call=20,
    primitives={
        **dict.fromkeys(("min_i32", "max_i32", "select_i32"), 4),
        **dict.fromkeys(("mul_q31_i32", "mul_q31_down_i32", "mul_high_i32", "fma_long_i32", "mul_i64"), 70),
        **{"fma_i32": 4, "div_i32": 120, "rem_i32": 120, "div_i64": 650, "rem_i64": 650},
        **dict.fromkeys(("lt_f32", "le_f32", "eq_f32", "ne_f32", "min_f32", "max_f32"), 65),
        **{"add_f32": 90, "sub_f32": 120, "mul_f32": 145, "fma_f32": 235, "div_f32": 455, "sqrt_f32": 390},
        **{"sin_f32": 2900, "cos_f32": 2900, "pow_f32": 11600, "rem_f32": 200},
    },
)
TARGET = Target(
    "cortex-m0",
    "thumbv6m-unknown-none-eabi",
    cpu="cortex-m0",
    features="+strict-align",
    cflags=("-mcpu=cortex-m0", "-mthumb"),
    pointer_bits=32,
    has_fpu=False,
    registers=7,
    float_registers=5,
    accumulators=2,
    unaligned_words=False,
    costs=_COSTS,
    timings=CORTEX_M0_PLUS,
    stack_reader=arm.STACK_READER,
    board=_BOARD,
)
