import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from onnx import helper, numpy_helper

import converter
from codegen.emit.header import c_type
from tests.converter.random_models import make_model, needs, sample

pytestmark = needs("gcc")
DIGITS = Path(__file__).parents[2] / "models/spoken_digits/spoken_digits_int8.tflite"


def built(conversion, folder, *more_flags):
    conversion.save(folder)
    ports = conversion.compiled.program.outputs
    arrays = "".join(f", ({c_type(port.type.dtype)}[{port.type.size}]){{0}}" for port in ports)
    main = f"m_state state; m_scratch scratch; int main(void) {{ return m_self_test(&state, &scratch{arrays}); }}"
    (folder / "main.c").write_text(f'#include "m.h"\n{main}\n')
    flags = ["-std=c99", "-Wall", "-Wextra", "-pedantic", "-Werror", *more_flags]
    subprocess.run(["gcc", *flags, "main.c", *conversion.manifest["sources"], "-lm", "-o", "m"], cwd=folder, check=True)
    return folder / "m"


def status(program):
    return subprocess.run([program], timeout=60).returncode


def damage(program, conversion, count):
    """Flips the top bit of `count` neighbours among the largest weights, in the linked program."""
    weights = max((constant.data for constant in conversion.compiled.program.constants), key=lambda data: data.nbytes)
    image = bytearray(program.read_bytes())
    first = image.index(weights.tobytes()) + weights.itemsize * (int(np.abs(weights).argmax()) + 1) - 1
    for i in range(count):
        image[first + i * weights.itemsize] ^= 0x80
    program.write_bytes(image)


def looking_ahead():
    """Channels come before time, and the last outputs come only in flush."""
    weights = numpy_helper.from_array(np.random.default_rng(0).standard_normal((5, 3, 5)).astype("f"), "w")
    node = helper.make_node("Conv", ["x", "w"], ["y"], pads=[2, 2])
    return make_model([node], {"x": [1, 3, "time"]}, {"y": [1, 5, "time"]}, [weights])


def running_answers():
    """The reference gives only some of the answers, as each costs it a call."""
    weights = numpy_helper.from_array(np.random.default_rng(0).standard_normal((5, 3, 1)).astype("f"), "w")
    nodes = [
        helper.make_node("Conv", ["x", "w"], ["z"]),
        helper.make_node("ReduceMax", ["z"], ["y"], axes=[2], keepdims=0),
    ]
    return make_model(nodes, {"x": [1, 3, "time"]}, {"y": [1, 5]}, [weights])


CASES = {
    "running answers": (running_answers, {"streaming": True}),
    "one call": (lambda: sample(1, "last_step", ["GRU"]).model, {}),
    "windows": (lambda: sample(1, "last_step", ["LSTM"]).model, {"streaming": True, "emit": "obj"}),
    "hops": (lambda: sample(1, "last_step", ["GRU"]).model, {"streaming": True, "hop": 1}),
    "continuous": (lambda: sample(1, "last_step", ["GRU"]).model, {"streaming": True, "continuous": True}),
    "fed back": (lambda: sample(2, "explicit_state", ["GRU"]).model, {"streaming": True}),
    "flush": (looking_ahead, {"streaming": True, "frames_per_step": 3}),
}


@pytest.mark.parametrize("case", CASES)
def test_it_passes_until_one_float_weight_is_damaged(case, tmp_path):
    model, keywords = CASES[case]
    conversion = converter.convert(model(), name="m", target="generic", self_test=True, **keywords)
    assert "expected values from onnxruntime" in conversion.summary
    program = built(conversion, tmp_path)
    assert status(program) == 0
    damage(program, conversion, 1)
    assert status(program) == 1


@pytest.mark.parametrize("installed", [True, False])
def test_an_integer_model_with_and_without_its_runtime(installed, tmp_path, monkeypatch):
    if not installed:
        for module in ("tflite_micro", "ai_edge_litert", "tensorflow"):
            for name in [module, *(name for name in sys.modules if name.startswith(f"{module}."))]:
                monkeypatch.setitem(sys.modules, name, None)
    conversion = converter.convert(DIGITS, name="m", target="generic", streaming=True, self_test=True)
    program = built(conversion, tmp_path)
    origin = "tflite-micro" if installed else "tosa-convert's NumPy interpreter"
    assert f"expected values from {origin}" in conversion.summary
    assert f"Expected values: {origin}" in (tmp_path / "m_self_test.c").read_text()
    assert status(program) == 0
    damage(program, conversion, 1)
    assert status(program) == 255  # the softmax hides this one from the vectors, but the checksum sees it
    damage(built(conversion, tmp_path), conversion, 2000)
    assert status(program) == 1


@pytest.mark.parametrize("level", ["-O2", "-Ofast"])
def test_nan_is_a_wrong_output(tmp_path, level):
    weights = numpy_helper.from_array(np.random.default_rng(0).standard_normal((301, 37)).astype("f"), "w")
    model = make_model([helper.make_node("MatMul", ["x", "w"], ["y"])], {"x": [1, 301]}, {"y": [1, 37]}, [weights])
    conversion = converter.convert(model, name="m", self_test=True, target="generic")
    program = built(conversion, tmp_path, level)
    assert status(program) == 0
    packed = max((constant.data for constant in conversion.compiled.program.constants), key=np.size)
    program.write_bytes(program.read_bytes().replace(packed.tobytes(), np.full_like(packed, np.nan).tobytes()))
    assert status(program) == 1
