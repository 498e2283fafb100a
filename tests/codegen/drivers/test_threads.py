"""--threads gives the sequential outputs, with no data race."""

import json
import os
import subprocess
from dataclasses import replace

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

import converter
from codegen.drivers.threads import table
from converter.options import UsageError
from converter.pipeline import compile_imported
from midlevel_tosa.dims import T
from tests.reactive.random_graphs import RandomModel
from tests.reactive.test_random_streams import shortest, stream


def branches(size=67, depth=2):
    """Two chains of dense layers, and their sum."""
    rng, nodes, weights = np.random.default_rng(0), [], []
    for side in "ab":
        for i in range(depth):
            for name, shape in ((f"w{side}{i}", (size, size)), (f"c{side}{i}", (size,))):
                weights.append(numpy_helper.from_array(rng.normal(0, size**-0.5, shape).astype("f"), name))
            inputs = [f"{side}{i - 1}" if i else "x", f"w{side}{i}", f"c{side}{i}"]
            nodes.append(helper.make_node("Gemm", inputs, [f"{side}{i}"], f"{side}{i}"))
    nodes.append(helper.make_node("Softmax", [f"b{depth - 1}"], ["s"], "b_softmax"))
    nodes.append(helper.make_node("Concat", [f"a{depth - 1}", "s"], ["y"], "join", axis=1))
    x, y = (helper.make_tensor_value_info(n, TensorProto.FLOAT, [1, k * size]) for n, k in (("x", 1), ("y", 2)))
    graph = helper.make_graph(nodes, "g", [x], [y], weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)


def test_independent_chains_get_a_thread_each():
    conversion = converter.convert(branches(301), threads=2, emit=("c", "llvm"))
    sides = [{name[0] for name in column if name[1].isdigit()} for column in conversion.manifest["schedule"]]
    assert sorted(map(sorted, sides)) == [["a"], ["b"]]
    assert converter.check(conversion).passed


def test_a_given_schedule_is_followed_and_can_come_from_the_manifest(tmp_path):
    first = converter.convert(branches(), threads=3, schedule=[["a0*"], ["b*"], ["a1*"]])
    assert [[name for name in column if name[1].isdigit()] for column in first.manifest["schedule"]] == [
        ["a0"],
        ["b0", "b1"],
        ["a1"],
    ]
    assert converter.check(first).passed
    (tmp_path / "m.json").write_text(json.dumps(first.manifest))
    second = converter.convert(branches(), threads=3, schedule=tmp_path / "m.json")
    assert second.manifest["schedule"] == first.manifest["schedule"]


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"threads": 2, "schedule": [["c*"]]}, converter.Refusal, "matches nothing"),
        ({"threads": 2, "schedule": [["a*"], ["a1*"]]}, converter.Refusal, "on two threads"),
        ({"threads": 2, "target": "cortex-m4"}, converter.Refusal, "has no threads"),
        ({"schedule": [["a*"], ["b*"]]}, UsageError, "--threads 2"),
        ({"threads": 2, "schedule": ["a*"]}, UsageError, "list of names"),
        ({"threads": 0}, UsageError, "from 1"),
    ],
)
def test_wrong_requests_are_refused(options, error, words):
    with pytest.raises(error, match=words):
        converter.convert(branches(), **options)


def test_without_threads_there_is_no_runtime():
    files = converter.convert(branches(), name="m").files()
    assert set(files) == {"m.c", "m.h", "m.json"} and not any(b"pthread" in text for text in files.values())


@pytest.mark.parametrize("seed", range(int(os.environ.get("RANDOM_THREADS", 6))))
def test_random_streams_equal_the_sequential_ones(seed, monkeypatch):
    rng = np.random.default_rng(seed)  # any table must work, however bad
    monkeypatch.setattr(table, "_pinned", lambda jobs, _: {job: (0, int(rng.integers(2 + seed % 2))) for job in jobs})
    made = RandomModel(seed, 13 if seed % 2 else T, integer=seed % 3 > 0, whole=bool(seed % 2))
    plain = converter.convert(branches())
    options = replace(plain.options, streaming=True, time_axis={"x0": 1}, no_state=True, target="generic")
    options = replace(options, frames_per_step=1 + (seed % 5 == 0))
    frames = 2 * (shortest(made) + 20)
    inputs, results = [made.array(1, frames, *value.shape[2:]) for value in made.model.graph.arguments], []
    for threads in (1, 2 + seed % 2):
        options = replace(options, threads=threads)
        conversion = replace(plain, options=options, compiled=compile_imported(made.model, options))
        results.append(stream(conversion.load(), inputs, options.frames_per_step))
    assert conversion.compiled.program.schedule[1]
    np.testing.assert_equal(*results)


def run_under_thread_sanitizer(conversion, folder, ticks=10_000):
    """Steps a state with threads beside one without, on the same inputs, and compares their outputs."""
    manifest = conversion.manifest
    conversion.save(folder)
    inputs, outputs = range(len(manifest["inputs"])), range(len(manifest["outputs"]))
    types = [port["dtype"].replace("float32", "float").replace("bool", "uint8") for port in manifest["inputs"]]
    types = [name if name == "float" else f"{name}_t" for name in types]
    ports = [*(f"x{i}" for i in inputs), *(f"(void *)y{i}[side]" for i in outputs)]
    (folder / "main.c").write_text(f"""
        #include <stdlib.h>
        #include <string.h>
        #include "m_runtime.h"
        static m_state states[2];
        static m_scratch scratch;
        static m_runtime runtime;
        {" ".join(f"static {types[i]} x{i}[M_INPUT{i}_SIZE];" for i in inputs)}
        {" ".join(f"static uint64_t y{i}[2][M_OUTPUT{i}_BYTES / 8 + 1];" for i in outputs)}
        int main(void) {{
            if (m_open(&states[1], &runtime)) return 2;
            m_reset(&states[0]), m_reset(&states[1]);
            for (int tick = 0; tick < {ticks}; tick++) {{
                uint32_t bits[2];
                {" ".join(f"for (int j = 0; j < M_INPUT{i}_SIZE; j++) x{i}[j] = rand() % 2;" for i in inputs)}
                for (int side = 0; side < 2; side++) bits[side] = m_step(&states[side], &scratch, {", ".join(ports)});
                if (bits[0] != bits[1]) return 3;
                {" ".join(f"if (memcmp(y{i}[0], y{i}[1], sizeof y{i}[0])) {{ return 4; }}" for i in outputs)}
            }}
            m_close(&states[1]);
            return 0;
        }}""")
    flags = ["-std=c99", "-Wall", "-Wextra", "-Werror", "-O1", "-fsanitize=thread", *manifest["cflags"]]
    subprocess.run(["cc", *flags, "main.c", *manifest["sources"], "-lm", "-o", "main"], cwd=folder, check=True)
    # ThreadSanitizer cannot start where addresses are randomised as widely as newer kernels do.
    done = subprocess.run(["setarch", "-R", "./main"], cwd=folder, capture_output=True, text=True, timeout=300)
    assert (done.returncode, done.stderr) == (0, "")


def test_thread_sanitizer_finds_nothing(tmp_path):
    conversion = converter.convert(branches(19), name="m", threads=2, schedule=[["a0*", "b1*"], ["b0*", "a1*"]])
    run_under_thread_sanitizer(conversion, tmp_path)
