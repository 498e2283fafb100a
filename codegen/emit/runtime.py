"""NAME_runtime.c: what a program needs from an operating system, between NAME_open and NAME_close.

It has a part for OpenCL and one for threads. A program gets only those that it uses.
"""

from importlib.resources import files
from string import Template

from codegen.emit.c_wrapping import wrapped
from codegen.emit.header import external_parameters, prototype
from codegen.emit.text import string_literal
from codegen.program import Offload, Program, hook_prefix
from midlevel_tosa.ir import TensorType

_ELEMENTS = {"bool": "uchar", "float32": "float", "int8": "char", "int16": "short", "int32": "int", "int64": "long"}
_ELEMENTS |= {"uint8": "uchar", "uint16": "ushort", "uint32": "uint"}


def declarations(program: Program) -> list[str]:
    """For the header."""
    if not (parts := _parts(program)):
        return []
    values = _values(program)
    return "".join(_filled(f"{part}.h", values) for part in ("declarations", *parts)).splitlines()


def runtime_files(program: Program) -> dict[str, bytes]:
    if not (parts := _parts(program)):
        return {}
    values = _values(program)
    values |= {
        "settings": _filled("opencl_settings.h", values) if program.offloads else "",
        "types": "\n".join(_filled(f"{part}_types.h", values) for part in parts),
        "members": "\n".join(f"    {program.name}_{part} {part};" for part in parts),
        "definitions": "\n".join(_filled(f"{part}.c", values) for part in parts),
        "opens": "\n".join(f"    if (!error) error = open_{part}_part(runtime);" for part in parts),
        "closes": "\n".join(f"    close_{part}_part(runtime);" for part in reversed(parts)),
    }
    names = ["runtime.c", "runtime.h", *["port.h"] * ("threads" in parts)]
    return {f"{program.name}_{name}": wrapped(_filled(name, values)).encode() for name in names}


def _parts(program: Program) -> list[str]:
    return [part for part, used in (("opencl", program.offloads), ("threads", program.schedule)) if used]


def _filled(template: str, values: dict[str, object]) -> str:
    return Template(files("codegen.emit").joinpath("templates", f"{template}.in").read_text()).substitute(values)


def _values(program: Program) -> dict[str, object]:
    values: dict[str, object] = {"name": program.name, "NAME": program.name.upper(), "field": program.runtime_field}
    values["threads"] = max(len(program.schedule), 1)
    return values | (_threads(program) if program.schedule else {}) | (_opencl(program) if program.offloads else {})


def _threads(program: Program) -> dict[str, object]:
    worker = program.entries[0]
    parameters = prototype(program, worker).partition("(")[2].removesuffix(")").split(", ")
    names = [var.name for var in worker.parameters]
    arguments = ", ".join(f"threads->{name}" for name in names)
    threads = range(1, len(program.schedule))
    return {
        "hooks": hook_prefix(program.name),
        "parameters": ", ".join(parameters),
        "fields": "\n".join(f"    {parameter};" for parameter in parameters),
        "keep": "\n".join(f"    runtime->threads.{name} = {name};" for name in names),
        "columns": "\n".join(f"        if (thread == {i}) {program.name}_thread{i}({arguments});" for i in threads),
    }


def _opencl(program: Program) -> dict[str, object]:
    offloads = program.offloads
    sources = list(dict.fromkeys(offload.op.attrs["opencl"] for offload in offloads))
    texts = [
        ",\n".join(f"    {string_literal(line)}" for line in s.encode().splitlines(keepends=True)) for s in sources
    ]
    return {
        "programs": len(sources),
        "calls": len(offloads),
        "buffers": max(len(_buffers(offload)) for offload in offloads),
        "arguments": max(len(_buffers(offload)) + len(offload.op.attrs["local_types"]) for offload in offloads),
        "sources": "\n".join(f"static const char *const cl_source{i}[] = {{\n{t}\n}};" for i, t in enumerate(texts)),
        "source_table": ", ".join(f"{{cl_source{i}, {len(text.splitlines())}}}" for i, text in enumerate(texts)),
        "launches": "\n".join(_launch(offload, sources.index(offload.op.attrs["opencl"])) for offload in offloads),
        "offload_prototypes": "\n".join(f"{_prototype(offload)};" for offload in offloads),
        "offloads": "\n\n".join(_definition(offload, number) for number, offload in enumerate(offloads)),
    }


def _buffers(offload: Offload) -> tuple[TensorType, ...]:
    return offload.function.inputs + offload.function.outputs


def _launch(offload: Offload, source: int) -> str:
    attrs, buffers = offload.op.attrs, _buffers(offload)
    types, constant = (*buffers, *attrs["local_types"]), dict(enumerate(offload.constant))
    whole, group = (", ".join(map(str, attrs[key] or [0])) for key in ("global_size", "local_size"))
    arguments = (f'{{"{_ELEMENTS[t.dtype.name]}", {t.nbytes}, {constant.get(i, 0):d}}}' for i, t in enumerate(types))
    return (
        f'    {{.kernel = "{attrs["function"]}", .program = {source}, .queue = {offload.queue},\n'
        f"     .inputs = {len(offload.constant)}, .buffers = {len(buffers)}, .count = {len(types)},\n"
        f"     .dimensions = {len(attrs['global_size'])}, .global_size = {{{whole}}}, .local_size = {{{group}}},\n"
        f"     .arguments = {{{', '.join(arguments)}}}}},"
    )


def _prototype(offload: Offload) -> str:
    parameters = ", ".join(type + name for name, type in external_parameters(offload.function).items())
    return f"void {offload.function.name}(const int64_t *handle, {parameters})"


def _definition(offload: Offload, number: int) -> str:
    names, count = list(external_parameters(offload.function)), len(offload.function.inputs)
    return (
        f"{_prototype(offload)} {{\n"
        f"    const void *inputs[] = {{{', '.join(names[:count]) or 0}}};\n"
        f"    void *outputs[] = {{{', '.join(names[count:])}}};\n"
        f"    cl_offload(handle, {number}, inputs, outputs);\n}}"
    )
