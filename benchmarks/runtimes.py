"""Sets a model up in each rival, in the fastest way that its Python interface has. Runs in the rivals' environment."""

import ctypes
import os
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

Arrays = dict[str, Any]


@dataclass(frozen=True)
class Ready:
    outputs: list[Any]  # of the first call
    call: Callable[[], object]


def onnxruntime(model: Path, feed: Arrays, expected: Arrays) -> Ready:
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = ort.InferenceSession(model, options)
    binding, outputs = session.io_binding(), session.run(None, feed)
    for name, value in feed.items():
        binding.bind_cpu_input(name, value)
    for port, value in zip(session.get_outputs(), outputs, strict=True):
        binding.bind_ortvalue_output(port.name, ort.OrtValue.ortvalue_from_numpy(value))
    return Ready(outputs, partial(session.run_with_iobinding, binding))


def litert(model: Path, feed: Arrays, expected: Arrays) -> Ready:
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(str(model), num_threads=1)
    interpreter.allocate_tensors()
    for port, value in zip(interpreter.get_input_details(), feed.values(), strict=True):
        interpreter.set_tensor(port["index"], value)
    interpreter.invoke()
    outputs = [interpreter.get_tensor(port["index"]) for port in interpreter.get_output_details()]
    return Ready(outputs, interpreter.invoke)


def tract(model: Path, feed: Arrays, expected: Arrays) -> Ready:
    import tract

    state = tract.onnx().load(model).into_model().into_runnable().spawn_state()
    call = partial(state.run, [tract.Tensor.from_numpy(value) for value in feed.values()])
    return Ready([tensor.to_numpy().copy() for tensor in call()], call)


def iree(model: Path, feed: Arrays, expected: Arrays) -> Ready:
    import iree.runtime as rt

    imported, compiled = model.with_suffix(".mlir"), model.with_suffix(".vmfb")
    if model.suffix == ".onnx":
        import onnx

        opset = next(entry.version for entry in onnx.load(model).opset_import if not entry.domain)
        _run(_tool("iree-import-onnx"), model, "-o", imported, *["--opset-version=17"] * (opset < 17))
    elif model.suffix == ".tflite":
        _run(_tool("tosa-converter-for-tflite"), model, "--bytecode", "-o", imported)
    target = ["--iree-hal-target-device=local", "--iree-hal-local-target-device-backends=llvm-cpu"]
    tuning = ["--iree-llvmcpu-target-cpu=host", "--iree-opt-level=O3", "--iree-opt-data-tiling"]
    _run(_tool("iree-compile"), imported, *target, *tuning, "-o", compiled)
    config = rt.Config("local-sync")
    module = rt.VmModule.copy_buffer(config.vm_instance, compiled.read_bytes())
    name = next(name for name in module.function_names if not name.startswith("__") and "$" not in name)
    function = rt.load_vm_module(module, config)[name]
    call = partial(function, *(rt.asdevicearray(config.device, value) for value in feed.values()))
    results = call()
    return Ready([result.to_host().copy() for result in (results if len(expected) > 1 else [results])], call)


def emx_onnx_cgen(model: Path, feed: Arrays, expected: Arrays) -> Ready:
    source, library = model.with_suffix(".c"), model.with_suffix(".so")
    if model != source:  # with its temporaries on the stack, a call allocates nothing
        _run(_tool("emx-onnx-cgen"), "compile", model, source, "--model-name=model", "--large-temp-threshold=0")
    _run("cc", "-O3", "-march=native", "-ffast-math", "-fPIC", "-shared", source, "-lm", "-o", library)
    code = ctypes.CDLL(str(library))
    if hasattr(code, "model_load") and not code.model_load(os.fsencode(model.with_name("model.bin"))) & 1:
        raise RuntimeError("its code cannot load its weights")
    outputs = [np.zeros_like(value) for value in expected.values()]
    call = partial(code.model, *(ctypes.c_void_p(value.ctypes.data) for value in [*feed.values(), *outputs]))
    call()
    return Ready(outputs, call)


def _tool(name: str) -> Path:
    return Path(sys.executable).with_name(name)


def _run(*command: str | Path) -> None:
    done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if done.returncode:
        lines = (done.stderr + done.stdout).strip().splitlines() or [f"exit status {done.returncode}"]
        line = next((line for line in lines if "error:" in line.lower()), lines[-1])
        raise RuntimeError(f"{Path(command[0]).name}: {line.split('error: ')[-1]}")


RUNTIMES = {"onnxruntime": onnxruntime, "LiteRT": litert, "IREE": iree, "tract": tract, "emx-onnx-cgen": emx_onnx_cgen}
