"""How much RAM and flash a program takes, as --max-ram and --max-flash count them."""

from dataclasses import replace
from functools import lru_cache

from codegen import targets
from codegen.emit import llvm_printer
from codegen.program import Program

_READ_ONLY = (b".rodata", b".srodata", b".data.rel.ro", b".ARM.exidx", b"__const", b".rdata", b"DATA")


def ram_bytes(program: Program) -> int:
    return program.state_bytes + program.scratch_bytes


def flash_bytes(program: Program, is_c: bool) -> tuple[int, int]:
    """Of weights, and of code with its literal pools and padding. In an object, LLVM may have folded weights away."""
    target = targets.resolve(program.target.sized_as) if program.target.sized_as else program.target
    code, constants = _sections(
        llvm_printer.module(replace(program, target=target)), target.name, program.weights_section
    )
    weights = min(constants, program.weight_bytes)
    return program.weight_bytes if is_c else weights, code + constants - weights


@lru_cache(maxsize=2)  # the same program is measured to fit it, and to report on it
def _sections(llvm_text: str, target: str, weights_section: str) -> tuple[int, int]:
    """Bytes of code and of constants in LLVM's object."""
    from llvmlite import binding

    from codegen.emit.llvm import object_code

    code = constants = 0
    file = binding.ObjectFileRef.from_data(object_code(llvm_text, targets.resolve(target)))
    for section in file.sections():
        name = section.name() or b""
        if section.is_text():
            code += section.size()
        elif name.startswith(_READ_ONLY) or (name and name == weights_section.encode()):
            constants += section.size()
    return code, constants
