"""Scalar code that any C compiler takes. Its LLVM IR and objects are for this machine."""

from llvmlite import binding

from codegen.targets.description import Target
from codegen.targets.families import arm

_TRIPLE = binding.get_process_triple()
TARGET = Target("generic", _TRIPLE, stack_reader=arm.STACK_READER if _TRIPLE.startswith("aarch64") else None)
