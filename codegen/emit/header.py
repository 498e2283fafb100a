"""NAME.h: the one interface of every model, whichever back end compiled it."""

from collections.abc import Sequence
from functools import cache

import numpy as np

from codegen.emit import c_hooks
from codegen.emit.c_wrapping import wrapped
from codegen.emit.text import block_comment, comment
from codegen.loops.function import Function
from codegen.program import External, Program
from midlevel_tosa.ir import BOOL, F32, DType
from reactive.machine import StepPort

_DESCRIPTIONS = {
    "reset": "Starts a new stream. Call it before the first step, and after flushing.",
    "step": "Runs one tick. Bit i of the result says that output i was written. The arrays must not overlap.",
    "step_frames": "A step of only the first `count` frames. The arrays are laid out as for a whole step.",
    "flush": "Ends the stream, giving the outputs that are still due. Call it until it returns 0.",
    "run": "Reads, steps and writes until on_tick returns 0. Another call goes on from there. Reset first.",
    "checksum": "A checksum of the weights as they lie in memory, which the self-test compares.",
    "thread": "One thread's share of a tick, which the runtime calls.",
    "frames": "How many leading frames the last call wrote to an output whose bit was set.",
}
_PORT_HEADERS = ("pthread", "sched")
_OWN_TYPES = ("state", "scratch", "on_input", "on_output", "on_tick")
_CALLBACKS = """
/* Fills `data` with this step's value of an input. */
typedef void {name}_on_input(void *context, int input, void *data);
/* Takes an output that is present on this step. `data` lasts until it returns. */
typedef void {name}_on_output(void *context, int output, const void *data, uint32_t frames);
/* Ends a step: it may wait for the next one, or return 0 to stop. */
typedef int32_t {name}_on_tick(void *context);"""

# Twice the steps, cut to a whole number, tell on which side of a half they lie. Adding 0.5f could round up too early.
_QUANTIZERS = """
/* Between real numbers and {port}'s integers: one value, or a whole step's. Halves round away from zero. */
static inline {T} {name}_quantize_{port}_value(float real) {{
    float steps = real / {PORT}_SCALE;
    {whole} halves;
    if (!(steps > {lowest})) return {MIN};
    if (!(steps < {highest})) return {MAX};
    halves = ({whole})(steps + steps);
    return ({T})(halves - halves / 2 + {PORT}_ZERO_POINT);
}}
static inline float {name}_dequantize_{port}_value({T} integer) {{
    return (float)(({whole})integer - {PORT}_ZERO_POINT) * {PORT}_SCALE;
}}
static inline void {name}_quantize_{port}(const float *reals, {T} *integers) {{
    for (int32_t i = 0; i < {PORT}_SIZE; i++) integers[i] = {name}_quantize_{port}_value(reals[i]);
}}
static inline void {name}_dequantize_{port}(const {T} *integers, float *reals) {{
    for (int32_t i = 0; i < {PORT}_SIZE; i++) reals[i] = {name}_dequantize_{port}_value(integers[i]);
}}"""


@cache
def c_type(dtype: DType) -> str:
    return "float" if dtype == F32 else "uint8_t" if dtype == BOOL else f"{dtype.name}_t"


def prototype(program: Program, function: Function) -> str:
    parameters = []
    for var in function.parameters:
        element = f"{program.name}_{var.name}" if var.name in _OWN_TYPES else c_type(var.type.dtype)
        element = "void" if var.name == "context" else element
        qualifier = "const " if var.type.kind == "const pointer" else ""
        parameters.append(f"{qualifier}{element} *{var.name}" if var.type.is_pointer else f"int {var.name}")
    return f"{'uint32_t' if function.result else 'void'} {function.name}({', '.join(parameters) or 'void'})"


def external_parameters(function: External) -> dict[str, str]:
    """Each one's name, and what precedes it in a declaration."""
    parameters = {f"input{i}": f"const {c_type(type.dtype)} *" for i, type in enumerate(function.inputs)}
    parameters |= {f"output{i}": f"{c_type(type.dtype)} *" for i, type in enumerate(function.outputs)}
    attributes = {"attributes": "const uint8_t *", "attribute_bytes": "int32_t "}
    return parameters | attributes if function.has_attributes else parameters


def external_prototype(function: External) -> str:
    return f"void {function.name}({', '.join(type + name for name, type in external_parameters(function).items())})"


def _external(function: External) -> list[str]:
    inputs, outputs = (
        ", ".join(f"{type.dtype}{list(type.shape)}" for type in types) or "nothing"
        for types in (function.inputs, function.outputs)
    )
    return ["", f"/* You define this. It takes {inputs} and gives {outputs}. */", f"{external_prototype(function)};"]


def _port_macros(prefix: str, port: StepPort, is_output: bool) -> list[str]:
    shape = port.type.static_shape
    macros: dict[str, object] = {"SIZE": port.type.size, "BYTES": port.type.nbytes, "RANK": len(shape)}
    macros |= {f"DIM{axis}": dim for axis, dim in enumerate(shape)}
    if port.time_axis is not None:
        macros["TIME_AXIS"] = port.time_axis
    if port.port.scale is not None:
        macros |= {"SCALE": f"{float(port.port.scale)!r}f", "ZERO_POINT": f"({port.port.zero_point or 0})"}
    if is_output:
        macros |= {"PERIOD": port.period, "FIRST_TICK": port.first_tick}
    title = f"/* {comment(port.port.name)}: {port.type.dtype}{list(shape)} */"
    return ["", title, *(f"#define {prefix}_{key} {value}" for key, value in macros.items())]


def _quantizers(name: str, port_name: str, port: StepPort) -> list[str]:
    if port.port.scale is None or port.type.dtype.kind not in "iu":
        return []
    limits, zero = np.iinfo(port.type.dtype), port.port.zero_point or 0
    values = {"name": name, "port": port_name, "PORT": f"{name}_{port_name}".upper(), "T": c_type(port.type.dtype)}
    values |= {"whole": "int32_t" if limits.bits < 32 else "int64_t", "lowest": f"{limits.min - zero}.0f"}
    values |= {"highest": f"{limits.max - zero}.0f", "MAX": f"{limits.dtype.name.upper()}_MAX"}
    values["MIN"] = f"{limits.dtype.name.upper()}_MIN" if limits.min else "0"
    return _QUANTIZERS.format(**values).split("\n")


def header(program: Program, declarations: Sequence[str] = (), provenance: Sequence[str] = ()) -> str:
    """`declarations` are the lines for functions that another file defines, and `provenance` says what it came from."""
    name, upper = program.name, program.name.upper()
    fields = [f"    {c_type(field.dtype)} {field.name}[{field.count}];" for field in program.fields]
    lines = [
        *block_comment([f"The interface of the model {name}. Generated by tosa-convert.", *provenance]),
        *(_forwarding(name) if program.schedule else []),
        f"#ifndef TOSA_CONVERT_{name}_H",
        f"#define TOSA_CONVERT_{name}_H",
        "",
        "#include <stdint.h>",
        "",
        f"#define {upper}_STATE_BYTES {program.state_bytes}",
        f"#define {upper}_SCRATCH_BYTES {program.scratch_bytes}",
        f"#define {upper}_WEIGHT_BYTES {program.weight_bytes}",
        f"#define {upper}_INPUTS {len(program.inputs)}",
        f"#define {upper}_OUTPUTS {len(program.outputs)}",
    ]
    if program.max_frames:
        lines += ["/* Past this many frames since the reset, a step gives only bit 31, the error bit. */"]
        lines += [f"#define {upper}_MAX_FRAMES {program.max_frames}"]
    if program.max_step_frames:
        lines += [f"/* With a count below 0 or above this, {name}_step_frames gives only bit 31, the error bit. */"]
        lines += [f"#define {upper}_MAX_STEP_FRAMES {program.max_step_frames}"]
    for kind, ports in (("INPUT", program.inputs), ("OUTPUT", program.outputs)):
        for i, port in enumerate(ports):
            lines += _port_macros(f"{upper}_{kind}{i}", port, kind == "OUTPUT")
    lines += [
        "",
        "/* Lasts between steps. It is plain data, and can be copied. */",
        "typedef struct {",
        *(fields or ["    uint8_t unused[1];"]),
        f"}} {name}_state;",
        "",
        "/* Lasts for one call, so models may share it. */",
        "typedef struct {",
        f"    uint64_t arena[{program.scratch_bytes // 8}];",
        f"}} {name}_scratch;",
        "",
        *_for_cpp('extern "C" {'),
    ]
    lines += _CALLBACKS.format(name=name).split("\n") if program.has_main_loop else []
    for function in program.entries:
        description = _DESCRIPTIONS[function.name.removeprefix(f"{name}_").rstrip("0123456789")]
        lines += ["", f"/* {description} */", f"{prototype(program, function)};"]
    lines += [line for function in program.functions for line in _external(function)]
    lines += ["", *declarations] if declarations else []
    for kind, ports in (("input", program.inputs), ("output", program.outputs)):
        lines += [line for i, port in enumerate(ports) for line in _quantizers(name, f"{kind}{i}", port)]
    return wrapped("\n".join([*lines, "", *c_hooks.declarations(program), "", *_for_cpp("}"), "", "#endif", ""]))


def _for_cpp(line: str) -> list[str]:
    return ["#ifdef __cplusplus", line, "#endif"]


def _forwarding(name: str) -> list[str]:
    """The first lines of NAME.h, for a model with threads."""
    if name.lower() not in _PORT_HEADERS:
        return []
    return [
        "/* On the include path, this file would hide the system's header of the same name. */",
        "#ifdef __has_include_next",
        "#pragma GCC system_header",
        f"#if __has_include_next(<{name}.h>)",
        f"#include_next <{name}.h>",
        "#endif",
        "#endif",
    ]
