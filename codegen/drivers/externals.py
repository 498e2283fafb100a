"""The functions that a program calls and its user defines."""

import re

from codegen.program import External
from midlevel_tosa.errors import Refusal
from midlevel_tosa.ir import Graph, types_of
from midlevel_tosa.ops.custom import is_kernel

# Words of C and C++, and names that the generated files use for something else.
_TAKEN = re.compile(
    "auto|bool|break|case|char|class|const|continue|default|delete|do|double|else|enum|extern|float|for|goto|if|inline"
    "|int|long|main|new|register|restrict|return|short|signed|sizeof|static|struct|switch|typedef|union|unsigned|void"
    r"|volatile|while|mem(cpy|move|set)|(sqrt|sin|cos|pow|fmod)f|square_root|[fiu](8|16|32|64)(x\d+)?|u?int\d+_t"
    "|FENCE(_WORD|_ANEW)?|FINITE_MATH|FAST_MATH_FENCES|FLOAT_REGISTER|TRACED|EXTERN|EXPORTED"
)


def externals(step: Graph, prefix: str) -> list[External]:
    """`prefix` starts the program's own symbols."""
    found: dict[str, External] = {}
    for op in (op for op in step.walk() if op.name == "custom" and not is_kernel(op)):
        name, inputs, outputs = op.attrs["function"], tuple(types_of(op.operands)), tuple(types_of(op.results))
        own = rf"{prefix}_(reset|step|run|on_(input|output|tick)|flush|(step_)?frames|state|scratch|checksum|\w+_\d+"
        own += "|self_test|open|close|error|log|failed|(runtime_)?(fork|join|wait|signal)|runtime|worker"
        own += r"|threads|call|opencl|trace_points?|(before|after)_kernel|(de)?quantize_(in|out)put\d+(_value)?)"
        if _TAKEN.fullmatch(name) or re.fullmatch(own, name):
            raise Refusal(
                f"the name {name} has another meaning in the generated C", "Rename the function.", op.location
            )
        external = External(name, inputs, outputs, bool(op.attrs["attributes"]))
        if found.setdefault(name, external) != external:
            problem = f"the function {name} is called with different shapes or types, which its C cannot tell apart"
            raise Refusal(problem, "Give each use a name of its own.", op.location)
    return list(found.values())
