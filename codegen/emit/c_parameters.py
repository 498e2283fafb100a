"""Names a kernel's parameter after the field of the state that it points into, if that is the same on every call."""

from collections import Counter, defaultdict

from codegen.loops.expr import Expr, Member, Op
from codegen.loops.function import Call, statements
from codegen.program import Program


def state_parameters(program: Program) -> dict[str, dict[str, str]]:
    """For each kernel, the new names by the old. A field's ends in `_` and a number, as no local variable's does."""
    fields, calls = {field.name for field in program.fields}, defaultdict(list)
    for function in program.entries + program.kernels:
        for call in statements(function.body):
            if isinstance(call, Call):
                calls[call.name].append(list(map(_member, call.args)))
    renamed = {}
    for kernel in program.kernels:
        names = {
            var.name: f"{'new_' * (var.type.kind == 'pointer')}{passed[0]}"
            for var, passed in zip(kernel.parameters, zip(*calls[kernel.name], strict=True), strict=False)
            if len(set(passed)) == 1 and passed[0] in fields
        }
        counts = Counter(names.values())
        is_free = not any(name.startswith(f"{program.name}_") for name in counts)  # of the file's own symbols
        renamed[kernel.name] = {old: new for old, new in names.items() if counts[new] == 1 and is_free}
    return renamed


def _member(pointer: Expr) -> str:
    while isinstance(pointer, Op) and pointer.name == "offset":
        pointer = pointer.args[0]
    return pointer.name if isinstance(pointer, Member) else ""
