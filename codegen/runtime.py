"""NAME_runtime.c: what a program needs from an operating system, between NAME_open and NAME_close."""

from importlib.resources import files
from string import Template

from codegen.header import prototype
from codegen.program import Program


def declarations(program: Program) -> list[str]:
    """For the header."""
    return _filled(program, "declarations.h.in").splitlines() if program.runtime_field else []


def runtime_files(program: Program) -> dict[str, bytes]:
    parts = ("runtime.c", "runtime.h", "port.h") if program.runtime_field else ()
    return {f"{program.name}_{part}": _filled(program, f"{part}.in").encode() for part in parts}


def _filled(program: Program, template: str) -> str:
    worker = program.entries[0]
    parameters = prototype(program, worker).partition("(")[2].removesuffix(")").split(", ")
    names = [var.name for var in worker.parameters]
    arguments = ", ".join(f"runtime->{name}" for name in names)
    threads = range(1, len(program.schedule))
    return Template(files("codegen").joinpath("templates", template).read_text()).substitute(
        name=program.name,
        NAME=program.name.upper(),
        field=program.runtime_field,
        threads=len(program.schedule),
        parameters=", ".join(parameters),
        fields="\n".join(f"    {parameter};" for parameter in parameters),
        keep="\n".join(f"    runtime->{name} = {name};" for name in names),
        columns="\n".join(f"        if (thread == {i}) {program.name}_thread{i}({arguments});" for i in threads),
    )
