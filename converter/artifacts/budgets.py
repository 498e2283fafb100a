"""Holds a conversion to --max-ram and --max-flash, and shows what takes the room."""

from collections.abc import Iterable
from dataclasses import dataclass

from codegen.program import Program
from midlevel_tosa.errors import Refusal

_LISTED = 8
_READ_ONLY = (b".rodata", b".srodata", b".data.rel.ro", b".ARM.exidx", b"__const", b".rdata")


@dataclass(frozen=True)
class Usage:
    """How much of one kind of memory a model takes. `details` are lines that say what for."""

    memory: str
    limit: int
    parts: dict[str, int]
    details: list[str]
    remedy: str

    @property
    def total(self) -> int:
        return sum(self.parts.values())

    def __str__(self) -> str:
        parts = ", ".join(f"{what} {size:,} B" for what, size in self.parts.items())
        return f"{self.total:,} B of {self.memory} where {self.limit:,} B are allowed: {parts}"


class OverBudget(Refusal):
    def __init__(self, usages: list[Usage]) -> None:
        problem = f"the model takes {'; and '.join(map(str, usages))}"
        super().__init__(problem, " ".join(usage.remedy for usage in usages))
        self.usages = usages

    def __str__(self) -> str:
        return "\n".join([super().__str__(), *(line for usage in self.usages for line in usage.details)])


def enforce(usages: Iterable[Usage]) -> None:
    if exceeded := [usage for usage in usages if usage.total > usage.limit]:
        raise OverBudget(exceeded)


def ram(program: Program, limit: int) -> Usage:
    fields = [(field.count * field.dtype.itemsize, field.name) for field in program.fields]
    buffers = [(item.nbytes, f"{item.role} of {item.layer or 'the model'}") for item in program.arena_peak]
    return Usage(
        "RAM",
        limit,
        {"state": program.state_bytes, "scratch": program.scratch_bytes},
        _table("State", fields) + _table("Scratch at its peak, where a result may overlap its operand", buffers),
        "Raise --max-ram, or shrink the layers below; --streaming, --optimize size and int8 can each save RAM.",
    )


def flash(program: Program, limit: int, object_file: bytes, is_c: bool, vector_bytes: int) -> Usage:
    code = "code (an estimate for C, from LLVM's object)" if is_c else "code"
    weight_bytes, code_bytes = _measured(program, object_file)
    parts = {"weights": program.weight_bytes if is_c else weight_bytes, code: code_bytes}
    return Usage(
        "flash",
        limit,
        parts | ({"self-test vectors": vector_bytes} if vector_bytes else {}),
        _table("Weights", [(constant.data.nbytes, constant.comment) for constant in program.constants]),
        "Raise --max-flash, or shrink the weights below; int8 takes a quarter of float, and --optimize size less code.",
    )


def _measured(program: Program, object_file: bytes) -> tuple[int, int]:
    """Bytes of weights, of which LLVM may have folded some away, and of code with its literal pools and padding."""
    from llvmlite import binding

    code = constants = 0
    file = binding.ObjectFileRef.from_data(object_file)
    for section in file.sections():
        name = section.name() or b""
        if section.is_text():
            code += section.size()
        elif name.startswith(_READ_ONLY) or (name and name.decode() == program.weights_section):
            constants += section.size()
    weights = min(constants, program.weight_bytes)
    return weights, code + constants - weights


def _table(title: str, rows: list[tuple[int, str]]) -> list[str]:
    rows = sorted(rows, key=lambda row: -row[0])
    if len(rows) > _LISTED + 1:
        rows[_LISTED:] = [(sum(size for size, _ in rows[_LISTED:]), f"{len(rows) - _LISTED} smaller ones")]
    return [f"  {title}:", *(f"  {size:>11,} B  {what}" for size, what in rows)] if rows else []
