"""The hooks that NAME.c calls around each kernel if NAME_TRACE is defined, for timing layers on a board."""

from codegen.emit.text import string_literal
from codegen.loops.function import Call, statements
from codegen.program import Program


def traced(program: Program) -> dict[tuple[str, str], int]:
    """The number of each pair of a layer and a kernel, in the order of their first calls."""
    calls = (item for function in program.entries + program.kernels for item in statements(function.body))
    pairs = ((call.layer, call.name) for call in calls if isinstance(call, Call) and call.layer is not None)
    return {pair: number for number, pair in enumerate(dict.fromkeys(pairs))}


def declarations(program: Program) -> list[str]:
    """For the header."""
    name, upper = program.name, program.name.upper()
    return [
        f"/* With {upper}_TRACE defined, {name}.c calls your two hooks around each kernel, with its index here. */",
        f"#ifdef {upper}_TRACE",
        f"#define {upper}_TRACE_POINTS {max(len(traced(program)), 1)}",
        f"typedef struct {{ const char *layer, *kernel; }} {name}_trace_point;",
        f"extern const {name}_trace_point {name}_trace_points[{upper}_TRACE_POINTS];",
        f"void {name}_before_kernel(int index);",
        f"void {name}_after_kernel(int index);",
        "#endif",
    ]


def definitions(program: Program) -> str:
    name, upper = program.name, program.name.upper()
    rows = [f"    {{{', '.join(string_literal(text.encode()) for text in pair)}}}," for pair in traced(program)]
    lines = [
        f"#ifdef {upper}_TRACE",
        f"const {name}_trace_point {name}_trace_points[{upper}_TRACE_POINTS] = {{",
        *(rows or ['    {"", ""},']),
        "};",
        f"#define TRACED(index, call) ({name}_before_kernel(index), call, {name}_after_kernel(index))",
        "#else",
        "#define TRACED(index, call) call",
        "#endif",
    ]
    return "\n".join(lines)
