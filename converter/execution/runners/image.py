"""Cross-compiles a model and the driver in firmware/ into one image for an emulated board."""

import re
import subprocess
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from codegen.targets.board import MIB, Board, Tool
from converter.artifacts.bundle import Bundle
from converter.execution.linking import c_files, undefined
from converter.execution.runners.wasm_host import LIBM
from midlevel_tosa.errors import Refusal

STACK_BYTES = 1 << 14  # how far down a call is watched
_GUARD_BYTES = 32
_FIRMWARE = Path(__file__).with_name("firmware")
_REPORT = "Please report it with the model."


def require_tools(*tools: Tool) -> None:
    if missing := [tool for tool in tools if not tool.is_installed]:
        remedies = [
            f"{command} {packages}"
            for is_module, command in ((False, "On Debian, run: apt-get install"), (True, "Run: pip install"))
            if (packages := " ".join(tool.package for tool in missing if tool.is_module == is_module))
        ]
        raise Refusal(f"cannot find {' or '.join(tool.program for tool in missing)}", "\n".join(remedies))


def buffers(conversion: Bundle) -> list[tuple[str, int, int]]:
    """What the step is given, in its order: a description, the bytes and the alignment of each."""
    program = conversion.compiled.program
    ports = [
        (f"the {kind} {port.port.name!r}", port.type.nbytes, port.type.dtype.itemsize)
        for kind, group in (("input", program.inputs), ("output", program.outputs))
        for port in group
    ]
    return [("its state", program.state_bytes, 8), ("its scratch", program.scratch_bytes, 8), *ports]


def build_image(conversion: Bundle, files: Mapping[str, bytes], board: Board) -> bytes:
    """An ELF file, or a WebAssembly module. `files` holds the model's header, and its C or its object."""
    toolchain, target = board.toolchain, conversion.compiled.target
    needed = conversion.compiled.program.weight_bytes + sum(size for _, size, _ in buffers(conversion))
    if needed > board.size:
        raise _too_large(board, f"it needs {needed / MIB:.1f} MiB for weights and buffers")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "model").mkdir()  # so that no name of a model can clash with the driver's
        for file, data in files.items():
            (folder / "model" / file).write_bytes(data)
        (folder / "interface.h").write_text(_interface(conversion))
        compiler = [toolchain.compiler.program, *target.cflags, *toolchain.flags]
        compiler += ["-ffreestanding", "-fbuiltin"] * board.is_wasm
        compiler += ["-O2", "-ffunction-sections", "-fdata-sections"]
        has_libm = not toolchain.libm_specs or _can_find(toolchain.compiler, toolchain.libm_specs)
        if toolchain.libm_specs:
            compiler += [f"--specs={toolchain.libm_specs}"] if has_libm else ["-ffreestanding", "-fbuiltin"]

        def run(*arguments: str | Path) -> None:
            _run_compiler([*compiler, *arguments], folder, board, conversion)

        (code,) = (f"model/{file}" for file in files if not file.endswith(".h"))
        if code.endswith(".c"):
            # As firmware is usually built. Strict C99 would also keep GCC from fusing multiplications with additions.
            run("-std=gnu99", "-c", code, "-o", "code.o")
            code = "code.o"
        own = ["driver"] if toolchain.has_libc else ["driver", "string"]
        linked = {f"linked{i}.o": file for i, file in enumerate(c_files(conversion.options.link))}
        for output, file in linked.items():
            run("-Imodel", "-include", f"model/{conversion.name}.h", "-c", file, "-o", output)
        defines = [f"-D{define}" for define in (f'PORT="{toolchain.port}"', *board.defines)]
        if board.is_wasm:
            return _link_wasm(run, folder, [code, *linked], defines, conversion.name)
        # The driver's loops must not turn into calls of memset.
        bare = ["-ffreestanding", "-fno-builtin", "-fno-tree-loop-distribute-patterns"]
        run(*bare, *defines, "-I.", "-c", *(_FIRMWARE / f"{file}.c" for file in own))

        layout = {"BOOT_ORIGIN": board.boot, "MAIN_ORIGIN": board.origin, "MAIN_SIZE": board.size}
        symbols = [f"-Wl,--defsym={key}={value}" for key, value in (layout | {"STACK_SIZE": MIB // 4}).items()]
        has_libc = toolchain.has_libc or (has_libm and bool(toolchain.libm_specs))  # picolibc's holds its libm
        libraries = ["-lm"] * has_libm + ["-lc"] * has_libc + ["-lgcc"]
        linking = ["-nostdlib", "-static", "-Wl,--gc-sections,--build-id=none,-n", *symbols]
        run(
            *linking,
            "-T",
            _FIRMWARE / "image.ld",
            *(f"{file}.o" for file in own),
            code,
            *linked,
            *libraries,
            "-o",
            "image",
        )
        return (folder / "image").read_bytes()


def _link_wasm(run: Callable[..., None], folder: Path, objects: list[str], defines: list[str], name: str) -> bytes:
    """What the model takes of flash is its size as a module of its own."""
    require_tools(Tool("wasm-ld", "lld"))
    (folder / "imports").write_text("\n".join(LIBM))
    # Without -O0, Clang would run wasm-opt wherever that is installed.
    linking = ["-O0", "-nostdlib", "-Wl,--no-entry,--strip-all,--allow-undefined-file=imports"]
    entries = [
        f"-Wl,--export-if-defined={name}_{entry}" for entry in ("reset", "step", "step_frames", "flush", "frames")
    ]
    run(*linking, *entries, "-Wl,--allow-undefined", *objects, "-o", "alone")
    defines = [*defines, f"-DMODEL_BYTES={(folder / 'alone').stat().st_size}"]
    run("-fno-builtin", "-Wno-unknown-attributes", *defines, "-I.", "-c", _FIRMWARE / "driver.c")
    run(*linking, f"-Wl,--export=drive,--stack-first,-z,stack-size={MIB // 4}", "driver.o", *objects, "-o", "image")
    return (folder / "image").read_bytes()


def _can_find(compiler: Tool, file: str) -> bool:
    found = subprocess.run([compiler.program, f"-print-file-name={file}"], capture_output=True, text=True)
    return Path(found.stdout.strip()).is_absolute()


def _run_compiler(command: Sequence[str | Path], folder: Path, board: Board, conversion: Bundle) -> None:
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
    if not done.returncode:
        return
    if overflow := re.search(r"region .MAIN. overflowed by (\d+)", done.stderr):
        raise _too_large(board, f"it is {int(overflow[1]):,} bytes too large")
    for function in conversion.compiled.program.functions:
        if re.search(rf"undefined (reference to .|symbol: ){function.name}\b", done.stderr):
            raise undefined(function)
    if lack := re.search(r"\w+\.h: No such file|cannot find -l\w+|undefined reference to .[a-z]\w*f\b.", done.stderr):
        raise Refusal(
            f"this model needs a C library that {command[0]} lacks ({lack[0]})",
            f"On Debian, run: apt-get install {board.toolchain.libm_package}",
        )
    if any(file in done.stderr for file in c_files(conversion.options.link)):
        problem = f"cannot build the files of --link with {command[0]}: {done.stderr.strip()[:2000]}"
        raise Refusal(problem, "Correct them.")
    raise Refusal(f"{command[0]} failed on the generated code: {done.stderr.strip()[:2000]}", _REPORT)


def _too_large(board: Board, detail: str) -> Refusal:
    return Refusal(
        f"the model does not fit the {board.size / MIB:g} MiB of the emulated board {board.machine}: {detail}",
        "Quantize it, use --streaming, or check the portable code with --target generic.",
    )


def _interface(conversion: Bundle) -> str:
    """Lays the buffers out between guards, each with no more alignment than the interface promises."""
    name, spans, end = conversion.name, [], 0
    for _, size, alignment in buffers(conversion):
        offset = -(-(end + 2 * _GUARD_BYTES) // 16) * 16 + alignment
        spans.append((offset, size))
        end = offset + size
    pointers = [f"AT({offset})" for offset, _ in spans]
    first_output = 2 + len(conversion.compiled.program.inputs)
    lines = [
        f'#include "model/{name}.h"',
        f"static uint32_t memory[{(end + _GUARD_BYTES) // 4 + 1}] __attribute__((aligned(16)));",
        f"static const span buffers[] = {{{', '.join(f'{{{offset}, {size}}}' for offset, size in spans)}}};",
        "#define AT(offset) ((void *)((char *)memory + (offset)))",
        f"#define GUARD_BYTES {_GUARD_BYTES}",
        "#define FIRST_INPUT 2",
        f"#define FIRST_OUTPUT {first_output}",
        f"#define CALL_RESET {name}_reset({pointers[0]})",
        f"#define CALL_STEP {name}_step({', '.join(pointers)})",
        f"#define CALL_FLUSH {name}_flush({', '.join(pointers[:2] + pointers[first_output:])})",
        f"#define CALL_FRAMES(output) {name}_frames({pointers[0]}, output)",
    ]
    if conversion.compiled.program.max_step_frames:
        arguments = ", ".join([*pointers[:2], "count", *pointers[2:]])
        lines.append(f"#define CALL_STEP_FRAMES(count) {name}_step_frames({arguments})")
    return "\n".join([*lines, ""])
