"""Bounds the stack that an object file needs, from LLVM's assembly for it.

A function's frame is the sum of what its instructions take from the stack pointer. The bound is the sum of the frames
along the deepest chain of calls. Generated code has no recursion.
"""

import re
from dataclasses import dataclass
from functools import cache

_FUNCTION = re.compile(r"^(\w+):\n(.*?)^\.Lfunc_end", re.MULTILINE | re.DOTALL)
_REGISTER_BYTES = {"d": 8, "q": 16}


@dataclass(frozen=True)
class Stack:
    bytes: int
    """Of the deepest chain of calls within the object."""
    excludes: tuple[str, ...]
    """The library functions that it calls. Their frames depend on the user's toolchain."""


@dataclass(frozen=True)
class StackReader:
    """An instruction set's syntax, as patterns that match a whole instruction, with single spaces."""

    comment: str
    """What starts one."""
    call: str
    """A call or a tail call. Group 1 is the function."""
    lowers: tuple[str, ...]
    """Group 1 is the number of bytes, and any group 2 a shift of that to the left."""
    raises: str
    unknown: str
    """Any other write to the stack pointer, or a call through a register."""
    push: str = ""
    """Group 1 lists the registers."""

    def bound(self, assembly: str) -> Stack | None:
        """None if some function moves the stack pointer by an amount that its instructions do not state."""
        frames, callees = {}, {}
        for name, body in _FUNCTION.findall(assembly):
            lines = [" ".join(re.split(self.comment, line)[0].split()) for line in body.splitlines()]
            instructions = [line for line in lines if line[:1].isalpha()]
            steps = [self._growth(instruction) for instruction in instructions]
            if None in steps:
                return None
            # No loop grows the stack, so the sum holds on every path.
            frames[name] = sum(step or 0 for step in steps)
            callees[name] = {call[1] for line in instructions if (call := re.fullmatch(self.call, line))}

        @cache
        def depth(name: str) -> int:
            return frames[name] + max(map(depth, callees[name] & frames.keys()), default=0)

        outside = {callee for names in callees.values() for callee in names} - frames.keys()
        return Stack(max(map(depth, frames)), tuple(sorted(outside))) if frames else None

    def _growth(self, instruction: str) -> int | None:
        if push := re.fullmatch(self.push, instruction):
            return sum(_REGISTER_BYTES.get(register[0], 4) for register in push[1].split(", "))
        for pattern in self.lowers:
            if lowered := re.fullmatch(pattern, instruction):
                return int(lowered[1]) << (int(lowered[2]) if lowered.lastindex == 2 else 0)
        if re.fullmatch(self.raises, instruction):
            return 0
        return None if re.fullmatch(self.unknown, instruction) else 0
