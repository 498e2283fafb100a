"""NAME_step_frames: its contract in C, and what Python and `check` make of it."""

import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import converter
from converter.execution.loaded import LoadedModel
from tests.converter.random_models import assert_close, make_model, needs, needs_board, onnxruntime_outputs
from tests.converter.test_streaming_modes import two_clocks

DATA = Path(__file__).parents[1] / "data"

# Each array comes from malloc, with no byte to spare.
DRIVER = r"""
#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include "m.h"

#define IN (M_INPUT0_BYTES / M_MAX_STEP_FRAMES)
#define OUT (M_OUTPUT0_BYTES / M_OUTPUT0_DIM1)

static uint32_t call(m_state *state, m_scratch *scratch, int count, const float *x, float *y) {
    return count < 0 ? m_flush(state, scratch, y) : m_step_frames(state, scratch, count, x, y);
}

/* A trial on a copy of the state tells how many frames will come. A count of -1 flushes. */
static uint32_t run(m_state *state, m_scratch *scratch, int count, const float *x) {
    static m_state copy;
    static float room[M_OUTPUT0_SIZE];
    copy = *state;
    size_t frames = call(&copy, scratch, count, x, room) ? m_frames(&copy, 0) : 0;
    float *y = malloc(frames * OUT);
    memset(scratch, 0xFF, sizeof *scratch);
    uint32_t bits = call(state, scratch, count, x, y);
    assert(bits == (frames > 0));
    fwrite(y, OUT, frames, stdout);
    free(y);
    return bits;
}

int main(int argc, char **argv) {
    m_state *state = calloc(1, sizeof *state), *before = malloc(sizeof *state);
    m_scratch *scratch = malloc(sizeof *scratch);
    m_reset(state);
    for (int i = 1; i < argc; i++) {
        int count = atoi(argv[i]);
        memcpy(before, state, sizeof *state);
        assert(m_step_frames(state, scratch, 0, NULL, NULL) == 0);
        assert(m_step_frames(state, scratch, i % 2 ? -1 : INT32_MIN, NULL, NULL) == 1u << 31);
        assert(m_step_frames(state, scratch, i % 2 ? M_MAX_STEP_FRAMES + 1 : INT32_MAX, NULL, NULL) == 1u << 31);
        assert(!memcmp(before, state, sizeof *state));
        float *x = malloc(count * IN);
        assert(fread(x, IN, count, stdin) == (size_t)count);
        run(state, scratch, count, x);
        free(x);
    }
    while (run(state, scratch, -1, NULL)) {}
    free(state), free(before), free(scratch);
    return 0;
}
"""


def time_outermost():
    """Dense layers next to the ports, and between them look-ahead, a stride and upsampling."""
    rng = np.random.default_rng(0)
    shapes = {"w0": (3, 9), "w1": (7, 9, 3), "b1": (7,), "w2": (7, 5, 4), "b2": (5,), "w3": (5, 11), "b3": (11,)}
    weights = [numpy_helper.from_array(rng.standard_normal(s, np.float32) / 2, n) for n, s in shapes.items()]
    nodes = [
        helper.make_node("MatMul", ["x", "w0"], ["a"]),
        helper.make_node("Transpose", ["a"], ["b"], perm=[0, 2, 1]),
        helper.make_node("Conv", ["b", "w1", "b1"], ["c"], pads=[1, 1], strides=[2]),
        helper.make_node("Tanh", ["c"], ["d"]),
        helper.make_node("ConvTranspose", ["d", "w2", "b2"], ["e"], strides=[2], pads=[1, 1]),
        helper.make_node("Transpose", ["e"], ["f"], perm=[0, 2, 1]),
        helper.make_node("MatMul", ["f", "w3"], ["g"]),
        helper.make_node("Add", ["g", "b3"], ["y"]),
    ]
    return make_model(nodes, {"x": [1, "T", 3]}, {"y": [1, None, 11]}, weights)


def parsed(signature, body):
    return onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17]> g {signature} {{ {body} }}')


def convert(model, **options):
    return converter.convert(model, **{"name": "m", "streaming": True, "emit": "llvm"} | options)


def floats(*shape):
    return np.random.default_rng(1).standard_normal(shape, np.float32)


@needs("gcc")
@pytest.mark.parametrize("source", [time_outermost, lambda: onnx.load(DATA / "torchscript_gru_dyn.onnx")])
def test_c_touches_only_the_frames_in_use(tmp_path, source):
    model, counts = source(), [1, 9, 2, 8, 1, 1, 9, 9, 5, 3, 7, 4, 6, 1]
    conversion = convert(model, frames_per_step=9, emit="c")
    conversion.save(tmp_path)
    manifest = conversion.manifest
    assert manifest["max_step_frames"] == 9
    (tmp_path / "main.c").write_text(DRIVER)
    flags = ["-std=c99", "-Wall", "-Wextra", "-Werror", "-fsanitize=address", *manifest["cflags"]]
    subprocess.run(["gcc", *flags, "m.c", "main.c", "-lm", "-o", "main"], cwd=tmp_path, check=True)
    x = floats(1, sum(counts), manifest["inputs"][0]["shape"][2])
    done = subprocess.run([tmp_path / "main", *map(str, counts)], input=x.tobytes(), capture_output=True)
    assert (done.returncode, done.stderr.decode()) == (0, "")
    (expected,) = onnxruntime_outputs(model, {model.graph.input[0].name: x})
    assert_close(np.frombuffer(done.stdout, np.float32).reshape(expected.shape), expected)


@pytest.mark.parametrize("options", [{"frames_per_step": 6}, {"frames_per_step": 6, "threads": 2}, {}])
def test_a_causal_model_answers_each_frame_in_its_own_call(options):
    model = onnx.load(DATA / "torchscript_gru_dyn.onnx")
    loaded = convert(model, **options).load()
    x = floats(1, 30, loaded.inputs[0].type.shape[2])
    (expected,) = onnxruntime_outputs(model, {model.graph.input[0].name: x})
    assert loaded.step_frames(x[:, :0]) == [None]
    for start, stop in ((0, 1), (1, 6), (6, 23), (23, 30)):
        assert_close(loaded.step_frames(x[:, start:stop])[0], expected[:, start:stop])


def test_answers_without_a_time_axis_are_stacked():
    model = parsed(
        "(float[1,8,3] x, float[3] gain) => (float[1,3] y)", "m = Mul(x, gain) y = ReduceMax<axes=[1], keepdims=0>(m)"
    )
    loaded, x, gain = convert(model, time_axis={"x": 1}, frames_per_step=3).load(), floats(1, 24, 3), floats(3)
    expected = (x * gain).reshape(3, 1, 8, 3).max(2)
    assert loaded.step_frames(x[:, :7], gain) == [None]
    assert_close(loaded.step_frames(x[:, 7:9], gain)[0], expected[:1])
    assert_close(loaded.step_frames(x[:, 9:], gain)[0], expected[1:])
    assert converter.check(convert(model, time_axis={"x": 1}, frames_per_step=4)).passed  # a gain for each window


def test_the_limit_of_positions_counts_frames():
    table = np.arange(12, dtype=np.float32)[None, :, None]
    body = """n = Shape<start=1, end=2>(x) first = Constant<value_ints=[0]>() axis = Constant<value_ints=[1]>()
              e = Slice(table, first, n, axis) y = Add(x, e)"""
    model = parsed("(float[1,T,3] x) => (float[1,T,3] y)", body)
    model.graph.initializer.append(numpy_helper.from_array(table, "table"))
    loaded, x = convert(model, frames_per_step=5).load(), floats(1, 13, 3)
    for t in range(0, 12, 2):
        assert_close(loaded.step_frames(x[:, t : t + 2])[0], (x[:, :12] + table)[:, t : t + 2])
    with pytest.raises(converter.Refusal, match="12 frames"):
        loaded.step_frames(x[:, 12:])
    loaded.reset()
    loaded.step_frames(x[:, :10])
    for count in (3, 1):  # one more frame would have fitted, but the stream now has a gap
        with pytest.raises(converter.Refusal, match="12 frames"):
            loaded.step_frames(x[:, :count])


def test_a_port_that_holds_only_aligned_steps_gets_no_entry():
    """Windows of 4 give frames on their ticks 1 and 4, so a step of 2 has one of them, unless it starts on tick 4."""
    model = parsed("(float[1,2,4] x) => (float[1,2,2] y)", "y = MaxPool<kernel_shape=[1], strides=[3]>(x)")
    conversion = convert(model, time_axis={"x": 2}, frames_per_step=2)
    assert (conversion.manifest["outputs"][0]["shape"], conversion.manifest["max_step_frames"]) == ([1, 2, 1], None)
    assert "step_frames" not in conversion.files()["m.h"].decode().lower()
    assert "With --frames-per-step 4, a whole window, there is one" in conversion.summary
    with pytest.raises(RuntimeError, match="Use frames_per_step=4"):
        conversion.load().step_frames(floats(1, 2, 1))


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"time_axis": 2, "frames_per_step": 2, "max_latency": 2}, "--max-latency"),
        ({"time_axis": 2, "frames_per_step": 2, "style": "automaton"}, "--style automaton"),
        ({"streaming": False}, "does not take the frames of a stream"),
    ],
)
def test_python_says_why_there_is_no_entry(options, reason):
    conversion = convert(parsed("(float[1,2,4] x) => (float[1,2,4] y)", "y = Tanh(x)"), **options)
    assert conversion.manifest["max_step_frames"] is None
    with pytest.raises(RuntimeError, match=reason):
        conversion.load().step_frames(floats(1, 2, 1))


def test_python_refuses_arrays_that_do_not_fit():
    model = parsed("(float[1,T,3] a, float[1,T,3] b) => (float[1,T,3] y)", "y = Add(a, b)")
    loaded, x = convert(model, frames_per_step=4).load(), floats(1, 5, 3)
    with pytest.raises(ValueError, match="'a' has 5, 'b' has 2"):
        loaded.step_frames(x, x[:, :2])
    with pytest.raises(ValueError, match=r"\[1, T, 3\] for T frames, not \[5, 3\]"):
        loaded.step_frames(x[0], x[0])
    with pytest.raises(TypeError, match="float32, not float64"):
        loaded.step_frames(x, x.astype(float))
    with pytest.raises(TypeError, match="takes 2 input"):
        loaded.step_frames(x)
    loaded.flush()
    with pytest.raises(RuntimeError, match="call reset"):
        loaded.step_frames(x, x)


def test_a_printed_model_keeps_the_entry_and_an_older_file_has_none(tmp_path):
    convert(two_clocks("T"), frames_per_step=3, emit="lus").save(tmp_path)
    again = converter.convert(file := tmp_path / "m.lus", emit="llvm")
    assert again.manifest["max_step_frames"] == 3 and converter.check(again, frames=12).passed
    file.write_text(file.read_text().replace(", any_count = true", ""))
    with pytest.raises(RuntimeError, match="any_count"):
        converter.convert(file, emit="llvm").load().step_frames(floats(1, 2, 1))


def test_check_finds_a_fault_that_only_short_steps_have(monkeypatch):
    conversion, right = convert(time_outermost(), frames_per_step=4), LoadedModel.short_step
    assert "m_step_frames, in blocks of 0 to 4 frames" in str(result := converter.check(conversion)) and result.passed
    monkeypatch.setattr(LoadedModel, "short_step", lambda self, x: right(self, 1.01 * x))
    assert "FAILED: in blocks of random lengths, off by" in str(converter.check(conversion))


@needs_board("cortex-m4")
def test_check_cuts_streams_under_qemu():
    conversion = convert(DATA / "ortquant_tcn_pad_qdq_int8.onnx", frames_per_step=5, target="cortex-m4", emit="c")
    assert "m_step_frames" in str(result := converter.check(conversion, frames=40)) and result.passed
