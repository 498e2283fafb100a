"""Cortex-M23: much as a Cortex-M0+, with a divider. QEMU has none, so its code runs on a Cortex-M33."""

from dataclasses import replace

from codegen.targets.processors import cortex_m0, cortex_m33

_M0 = cortex_m0.TARGET
TARGET = replace(
    _M0,
    name="cortex-m23",
    triple="thumbv8m.base-unknown-none-eabi",
    cpu="cortex-m23",
    cflags=("-mcpu=cortex-m23", "-mthumb"),
    costs=replace(_M0.costs, primitives={**_M0.costs.primitives, "div_i32": 17, "rem_i32": 20}),
    timings=None,
    board=cortex_m33.TARGET.board,
)
