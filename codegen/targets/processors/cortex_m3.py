"""Cortex-M3: Thumb-2 with a divider, but neither the DSP extension nor a floating-point unit."""

from dataclasses import replace

from codegen.targets.description import COUNT_LEADING_ZEROS, Target
from codegen.targets.families import arm
from codegen.targets.processors.cortex_m4 import COSTS
from codegen.targets.timings import CORTEX_M3

_MULTIPLIER = {"fma_i32": 2, "mul_low_i64": 4, "mul_i64": 8, "fma_long_i32": 6}
TARGET = Target(
    "cortex-m3",
    "thumbv7m-unknown-none-eabi",
    cpu="cortex-m3",
    cflags=("-mcpu=cortex-m3", "-mthumb"),
    c_condition="defined(__ARM_FEATURE_CLZ)",
    pointer_bits=32,
    has_fpu=False,
    registers=12,
    float_registers=8,
    accumulators=2,
    natives={"clz_i32": COUNT_LEADING_ZEROS},
    costs=replace(COSTS, primitives={**COSTS.primitives, **arm.THUMB2_SOFT_FLOATS, **_MULTIPLIER}),
    timings=CORTEX_M3,
    stack_reader=arm.STACK_READER,
    board=arm.mps_board("mps2-an385", boot=0, origin=0x2100_0000, mib=16, mhz=25, counter=0x4002_8018),
)
