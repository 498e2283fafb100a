"""Converting for a chip by its name, for a core with no FPU, and for the targets that QEMU or LLVM lack."""

from pathlib import Path

import numpy as np
import onnx.parser
import pytest

import converter
from converter.pipeline.soft_floats import computes_with_floats
from frontends.quantized import scaling
from midlevel_tosa.ir import F32, I8
from tests.codegen.support import Case
from tests.converter.random_models import needs_board

DATA = Path(__file__).parents[1] / "data"
INTEGER = DATA / "keras3_tcn_causal_int8.tflite"


def model(body):
    head = '<ir_version: 8, opset_import: ["" : 17]> g (float[1,3] x) => (float[1,3] y)'
    return onnx.parser.parse_model(f"{head} <float[3,3] w = {{1,2,3,4,5,6,7,8,-9}}, float k = {{3}}> {{ {body} }}")


DENSE = model("y = MatMul(x, w)")


def test_a_chip_gives_the_code_of_its_target_and_the_summary_says_which():
    chip, target = (converter.convert(DENSE, target=name, emit="obj") for name in ("rp2350", "cortex-m33-softfp"))
    assert chip.files()["model.o"] == target.files()["model.o"]
    assert chip.manifest["target"] == "cortex-m33-softfp"
    assert "rp2350 (cortex-m33-softfp)" in chip.summary


@pytest.mark.parametrize("body", ["y = MatMul(x, w)", "y = Mul(x, k)", "y = Tanh(x)"])
def test_floats_without_an_fpu_are_warned_of(body):
    (warning,) = converter.convert(model(body), target="rp2040").manifest["warnings"]
    assert "no FPU" in warning and "--quantize" in warning
    with pytest.raises(converter.Refusal, match="no FPU"):
        converter.convert(model(body), target="esp32c3", strict=True)
    assert not converter.convert(model(body), target="rp2350").warnings


def test_a_quantized_model_with_float_ports_is_not_warned_of():
    data = np.random.default_rng(0).normal(size=(64, 1, 3)).astype(F32)
    conversion = converter.convert(DENSE, target="rp2040", quantize="int8", calibration=data)
    assert conversion.manifest["inputs"][0]["dtype"] == "float32"
    assert not conversion.warnings


@pytest.mark.parametrize("ties_to_even", [False, True], ids=["TFLite", "ONNX"])
def test_only_the_conversions_at_the_ports_are_excused(ties_to_even):
    def graph(between):
        c, format = Case(), scaling.Quantization(0.3, 5, I8)

        def there_and_back(x):
            return scaling.dequantize(c.b, scaling.Quantized(scaling.quantize(c.b, x, format, ties_to_even), 0.3, 5))

        y = there_and_back(c.input((2, 3)))
        return c.b.finish([there_and_back(c.b.mul(y, 1.7)) if between else y])

    assert not computes_with_floats(graph(between=False))
    assert computes_with_floats(graph(between=True))


@pytest.mark.parametrize("emit", ["obj", "llvm"])
def test_xtensa_has_only_c(emit):
    with pytest.raises(converter.Refusal, match="--emit c"):
        converter.convert(DENSE, target="esp32", emit=emit)


@pytest.mark.parametrize("target", [pytest.param(name, marks=needs_board(name)) for name in ("esp32", "wasm32")])
def test_check_bench_and_the_flash_budget_work_without_an_elf_from_llvm(target):
    conversion = converter.convert(INTEGER, streaming=True, target=target, max_flash="1M")
    assert converter.check(conversion, frames=20).passed
    measured = converter.bench(conversion, frames=5).back_ends["C"]
    assert 0.7 < conversion.usages[0].total / measured.flash_bytes < 1.4
    layers = converter.bench_per_layer(conversion, frames=5).layers
    assert sum(layer.per_step for layer in layers) == pytest.approx(measured.mean_instructions, rel=0.25)
    with pytest.raises(converter.Refusal, match="cannot run code for"):
        conversion.load()


@needs_board("wasm32")
def test_webassembly_imports_libm():
    assert converter.check(converter.convert(model("y = Sin(x)"), target="wasm32", emit=["c", "obj"]), frames=5).passed
