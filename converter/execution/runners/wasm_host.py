"""Stands in for QEMU on WebAssembly: runs the file `image` under wasmtime, and answers the calls of firmware/wasm.h.

It is a script, so that code that hangs can be ended. Its arguments are the counter's rate and QEMU's -icount shift.
Wasmtime charges a unit of fuel for each instruction, which is how they are counted.
"""

import ctypes
import ctypes.util
import struct
import sys
from typing import Any, BinaryIO

LIBM = {"sinf": 1, "cosf": 1, "powf": 2, "fmodf": 2}
"""A module imports these, each with so many operands. They are this machine's, and count as no instructions."""
_FUEL = 1 << 62
_OPEN, _WRITE, _READ = 1, 5, 6
_FAULT = 5


def main(counter_hz: int, shift: int) -> None:
    import wasmtime

    config = wasmtime.Config()
    config.consume_fuel = True
    engine = wasmtime.Engine(config)
    store, linker, files = wasmtime.Store(engine), wasmtime.Linker(engine), list[BinaryIO]()
    store.set_fuel(_FUEL)

    def semihost(operation: int, arguments: int) -> int:
        first, second, third = struct.unpack("<3I", memory.read(store, arguments, arguments + 12))
        if operation == _OPEN:
            files.append(open(memory.read(store, first, first + third).decode(), "rb" if second == 1 else "wb"))  # noqa: SIM115
            return len(files) - 1
        if operation == _WRITE:
            files[first].write(memory.read(store, second, second + third))
            files[first].flush()
            return 0
        if operation == _READ:
            return int(third - memory.write(store, files[first].read(third), second))
        sys.exit()

    def counter() -> int:
        return ctypes.c_int32((_FUEL - store.get_fuel() << shift) * counter_hz // 10**9).value

    word, single = wasmtime.ValType.i32(), wasmtime.ValType.f32()
    linker.define_func("env", "semihost", wasmtime.FuncType([word, word], [word]), semihost)
    linker.define_func("env", "counter", wasmtime.FuncType([], [word]), counter)
    libm = ctypes.CDLL(ctypes.util.find_library("m"))
    for name, count in LIBM.items():
        function = ctypes.CFUNCTYPE(*[ctypes.c_float] * (count + 1))((name, libm))
        linker.define_func("env", name, wasmtime.FuncType([single] * count, [single]), function)
    exports: Any = linker.instantiate(store, wasmtime.Module.from_file(engine, "image")).exports(store)
    memory = exports["memory"]
    try:
        exports["drive"](store)
    except wasmtime.Trap as trap:
        cause = trap.trap_code.value if trap.trap_code else 0
        files[-1].write(struct.pack("<4I", _FAULT, cause, trap.frames[0].module_offset, 0))
        files[-1].flush()


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
