"""C that can be reviewed and traced: its lines, its names, and the header's helpers and hooks."""

import ctypes
import re
from decimal import ROUND_HALF_UP, Decimal
from pathlib import Path

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import converter
from codegen.emit.c_wrapping import wrapped
from tests.codegen.programs import shell
from tests.codegen.support import STRICT

MODELS = Path(__file__).parents[3] / "models" / "spoken_digits"
ODD_NAME = 'b/"%s */ \\ ??/ é' + " long" * 40
TRACING = """
#include <stdio.h>
#include "m.h"
static m_state state;
static m_scratch scratch;
static int open = -1;
void m_before_kernel(int index) { open = open < 0 ? index : M_TRACE_POINTS; }
void m_after_kernel(int index) {
    printf("%s\\t%s\\n", index == open ? m_trace_points[index].kernel : "unpaired", m_trace_points[index].layer);
    open = -1;
}
int main(void) {
    static float x[M_INPUT0_SIZE], y[M_OUTPUT0_SIZE];
    m_reset(&state);
    return m_step(&state, &scratch, x, y) != 1;
}
"""


def two_layers():
    model = onnx.parser.parse_model(
        """<ir_version: 9, opset_import: ["": 18]> g (float[1, 37] x) => (float[1, 37] y) {
            h = Gemm(x, w, b)  r = Relu(h)  y = Gemm(r, v, b)
        }"""
    )
    rng = np.random.default_rng(0)
    for name, shape in (("w", (37, 37)), ("v", (37, 37)), ("b", (37,))):
        model.graph.initializer.append(onnx.numpy_helper.from_array(rng.standard_normal(shape, np.float32), name))
    model.graph.node[0].name, model.graph.node[2].name = "/encoder/fc1/Gemm", ODD_NAME
    return model


@pytest.mark.parametrize("target", ["cortex-m4", "x86-64-v3"])
def test_lines_are_short_and_names_say_what_they_hold(target):
    options = {"quantize": "int16x8", "calibration": MODELS / "spoken_digits.ranges", "integer_ports": True}
    files = converter.convert(MODELS / "spoken_digits.onnx", name="m", streaming=True, target=target, **options).files()
    code = files["m.c"].decode()
    assert max(len(line) for line in (code + files["m.h"].decode()).splitlines()) <= 120
    assert re.search(r"m_\w*digit_matmul_weights_\d+", code) and re.search(r"m_\w*digit_matmul_bias_\d+", code)
    parameters = re.findall(r"\*(\w+)", ",".join(re.findall(r"(?:KERNEL|INLINE) void m_\w+\(([^)]*)\)", code)))
    assert any(name.startswith("new_lstm_c") for name in parameters)
    assert [name for name in parameters if re.search(r"[a-z]\d+$", name)] == []


EXPRESSIONS = st.recursive(
    st.sampled_from(["x", "first_long_name", "1e-05f", '"a, (b \\" c"', "p->q[2]"]),
    lambda inner: st.builds(str.format, st.sampled_from(["f({}, {})", "({} + {})", "{} ? -{} : 0"]), inner, inner),
    max_leaves=30,
)


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.lists(EXPRESSIONS, min_size=4, max_size=8), st.sampled_from(["    y = ", "#define Y "]))
def test_wrapping_changes_no_token(parts, opening):
    line = f"{opening}{' * '.join(parts)};"
    text, tokens = wrapped(line), re.compile(r'"(?:\\.|[^"\\\n])*"|[\w.]+|->|\S')
    assert tokens.findall(text.replace("\\\n", "")) == tokens.findall(line)
    assert max(map(len, text.splitlines())) <= 120
    assert not opening.startswith("#") or all(part.endswith("\\") for part in text.splitlines()[:-1])


def test_the_hooks_surround_each_kernel_and_name_its_layer(tmp_path):
    converter.convert(two_layers(), name="m", target="generic").save(tmp_path)
    (tmp_path / "main.c").write_text(TRACING)
    shell(tmp_path, "gcc", *STRICT, "-pedantic", "-DM_TRACE", "main.c", "m.c", "-o", "main")
    calls = [line.split("\t") for line in shell(tmp_path, tmp_path / "main").decode().splitlines()]
    assert [layer for _, layer in calls] == ["/encoder/fc1/Gemm", ODD_NAME]
    assert all(kernel.startswith("m_linear") for kernel, _ in calls)
    shell(tmp_path, "gcc", *STRICT, "-c", "m.c")
    assert b"kernel" not in shell(tmp_path, "nm", "m.o")


@pytest.mark.parametrize("flags", [["-O0"], ["-O2", "-fsanitize=undefined,float-cast-overflow"]], ids=str)
def test_the_helpers_quantize_as_tflite_defines_it(tmp_path, capfd, flags):
    conversion = converter.convert(MODELS / "spoken_digits_int8.tflite", name="m", streaming=True, target="generic")
    conversion.save(tmp_path)
    exported = "void *to = m_quantize_input0, *from = m_dequantize_input0;"
    (tmp_path / "helpers.c").write_text(f'#include "m.h"\n{exported}')
    shell(tmp_path, "gcc", *STRICT, *flags, "-shared", "-fPIC", "helpers.c", "-o", "helpers.so")
    library, kind = ctypes.CDLL(tmp_path / "helpers.so"), ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)
    quantize, dequantize = (kind.in_dll(library, name) for name in ("to", "from"))

    (port,) = conversion.manifest["inputs"]
    scale, zero, size = np.float32(port["scale"]), port["zero_point"], np.prod(port["shape"])
    ties = (np.arange(-300, 300, dtype=np.float32) + np.float32(0.5)) * scale
    reals = np.concatenate([ties, np.nextafter(ties, 0), np.resize(np.float32([1e30, -1e30, 0]), size)])
    assert zero and any(ties / scale % 1 == 0.5)
    for frame in reals.reshape(-1, size):
        integers, back = np.zeros(size, np.int8), np.zeros(size, np.float32)
        quantize(frame.ctypes.data, integers.ctypes.data)
        dequantize(integers.ctypes.data, back.ctypes.data)
        steps = [int(Decimal(float(x)).to_integral_value(ROUND_HALF_UP)) for x in frame / scale]
        assert integers.tolist() == [min(max(n + zero, -128), 127) for n in steps]
        np.testing.assert_array_equal(back, (integers.astype(np.float32) - zero) * scale)
    assert capfd.readouterr().err == ""
