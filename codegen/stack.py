"""Bounds the stack that an object file needs, from LLVM's assembly for Arm, AArch64 or RISC-V."""

import re
from dataclasses import dataclass
from functools import cache

_FUNCTION = re.compile(r"^(\w+):\n(.*?)^\.Lfunc_end", re.MULTILINE | re.DOTALL)
_BRANCH = re.compile(r"(?:bl?(?:[a-z]{2})?(?:\.w)?|call|tail) ([A-Za-z_]\w*)")
_INDIRECT_CALL = re.compile(r"(blx|blr|jalr) .*")
_PUSH = re.compile(r"v?push\S* \{(.*)\}")
_LOWERS = (
    re.compile(r"sub\S* sp, (?:sp, )?#(\d+)(, lsl #12)?"),
    re.compile(r"addi sp, sp, -(\d+)()"),
    re.compile(r"st.*\[sp, #-(\d+)()\]!"),
)
_RAISES = re.compile(r"add\S* sp, (sp, )?#?\d+(, lsl #12)?|ld.*\[sp\], #\d+")
_WRITES_POINTER = re.compile(r"\S+ sp!.*|(?!v?stm|v?ldm)\S+ sp,.*|.*\[sp[^]]*\][!,].*")
_REGISTER_BYTES = {"d": 8, "q": 16}


@dataclass(frozen=True)
class Stack:
    bytes: int
    """Of the deepest chain of calls within the object."""
    excludes: tuple[str, ...]
    """The library functions that it calls. Their frames depend on the user's toolchain."""


def is_readable(triple: str) -> bool:
    return triple.startswith(("thumb", "riscv", "aarch64"))


def bound(assembly: str) -> Stack | None:
    """None if some function moves the stack pointer by an amount that its instructions do not state."""
    frames, callees = {}, {}
    for name, body in _FUNCTION.findall(assembly):
        lines = [" ".join(re.split("//|@|# ", line)[0].split()) for line in body.splitlines()]
        instructions = [line for line in lines if line[:1].isalpha()]
        steps = [_growth(instruction) for instruction in instructions]
        if None in steps:
            return None
        # No loop grows the stack, so the sum holds on every path.
        frames[name] = sum(step or 0 for step in steps)
        targets = {branch[1] for line in instructions if (branch := _BRANCH.fullmatch(line))}
        callees[name] = {target for target in targets if not re.fullmatch(r"lr|[rx]\d+", target)}

    @cache
    def depth(name: str) -> int:
        return frames[name] + max(map(depth, callees[name] & frames.keys()), default=0)

    outside = {callee for names in callees.values() for callee in names} - frames.keys()
    return Stack(max(map(depth, frames)), tuple(sorted(outside))) if frames else None


def _growth(instruction: str) -> int | None:
    if push := _PUSH.fullmatch(instruction):
        return sum(_REGISTER_BYTES.get(register[0], 4) for register in push[1].split(", "))
    for pattern in _LOWERS:
        if lowered := pattern.fullmatch(instruction):
            return int(lowered[1]) << (12 if lowered[2] else 0)
    if _RAISES.fullmatch(instruction):
        return 0
    return None if _WRITES_POINTER.fullmatch(instruction) or _INDIRECT_CALL.fullmatch(instruction) else 0
