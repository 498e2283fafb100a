"""The part of an example that all ecosystems share: static buffers, a loop of steps, and showing the outputs."""

from codegen.emit.header import c_type
from codegen.emit.text import comment
from converter.artifacts.packages.library import Library, filled

_SHOWN = 10


def shared_code(library: Library) -> str:
    """It needs a function `show(label, index, value)` before it."""
    program, upper = library.program, library.name.upper()
    inputs = {f"input{i}": port for i, port in enumerate(program.inputs)}
    outputs = {f"output{i}": port for i, port in enumerate(program.outputs)}
    buffers, reading, showing = [], [], []
    for name, port in (inputs | outputs).items():
        size = f"{upper}_{name.upper()}_SIZE" if port.type.size else "1"
        buffers.append(f"static {c_type(port.type.dtype)} {name}[{size}]; /* {comment(port.port.label)[:60]} */")
    for name, port in inputs.items():
        prefix = f"{upper}_{name.upper()}"
        zero = "0" if port.port.scale is None else f"{prefix}_ZERO_POINT"
        reading += [f"    for (long i = 0; i < {prefix}_SIZE; i++) {{", f"        {name}[i] = {zero};", "    }"]
    for bit, (name, port) in enumerate(outputs.items()):
        prefix, value = f"{upper}_{name.upper()}", f"(double){name}[i]"
        if port.port.scale is not None:
            value = f"({value} - {prefix}_ZERO_POINT) * (double){prefix}_SCALE"
        showing += [
            f"    for (int i = 0; (written & (1ul << {bit})) && i < {min(_SHOWN, port.type.size)}; i++) {{",
            f'        show("{name}", i, {value});',
            "    }",
        ]
    values = library.values | {
        "buffers": "\n".join(buffers),
        "reading": "\n".join(reading),
        "showing": "\n".join(showing),
        "ports": "".join(f", {name}" for name in inputs | outputs),
        "outputs": "".join(f", {name}" for name in outputs),
        "most_steps": str(max(1000, *(max(port.first_tick, port.period) for port in program.outputs))),
    }
    start = filled("self_test.c", values) if library.options.self_test else ""
    return filled("example.c", values | {"self_test": start}).rstrip()
