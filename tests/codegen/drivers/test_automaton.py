"""--style automaton: the main loop as a C user calls it, and streamed models."""

import subprocess
from pathlib import Path

import numpy as np
import pytest

import converter
from converter.options import UsageError
from tests.codegen.support import STRICT
from tests.reactive.test_sync import ALTERNATING

DATA = Path(__file__).parents[2] / "data"
MAIN = r"""
#include <stdio.h>
#include "p.h"
static void give(void *tick, int input, void *data) { *(int32_t *)data = *(int *)tick + input; }
static void take(void *tick, int output, const void *data, uint32_t frames) {
    printf("%d:%d=%d*%d ", *(int *)tick, output, (int)*(const int32_t *)data, (int)frames);
}
static int32_t next(void *tick) { return ++*(int *)tick % 2; }
int main(void) {
    p_state state;
    p_scratch scratch;
    int tick = 0;
    p_reset(&state);
    p_run(&state, &scratch, give, take, next, &tick);
    p_run(&state, &scratch, give, take, next, &tick);
    return 0;
}
"""


@pytest.mark.parametrize("kind", ["c", "obj"])
def test_the_main_loop_stops_and_goes_on(kind, tmp_path):
    (tmp_path / "p.lus").write_text(ALTERNATING)
    (tmp_path / "main.c").write_text(MAIN)
    conversion = converter.convert(tmp_path / "p.lus", style="automaton", emit=(kind, "sync"), target="generic")
    conversion.save(tmp_path)
    subprocess.run(["cc", *STRICT, "main.c", *conversion.manifest["sources"], "-o", "main"], cwd=tmp_path, check=True)
    printed = subprocess.run([tmp_path / "main"], capture_output=True, text=True, check=True).stdout.split()
    pairs = [(1, 509), (510, 509), (510, 529), (532, 529)]
    assert printed == [f"{tick}:{i}={value}*1" for tick, pair in enumerate(pairs) for i, value in enumerate(pair)]
    assert "sync.tick" in (tmp_path / "p.sync").read_text()
    if kind == "c":
        step = (tmp_path / "p.c").read_text().partition("uint32_t p_step")[2].partition("uint32_t p_flush")[0]
        assert "switch (" in step and "if (" not in step


@pytest.mark.parametrize(
    ("file", "options"),
    [
        ("torchscript_strided.onnx", {}),
        ("torchscript_lookahead.onnx", {"frames_per_step": 2}),
        ("keras2_lstm_seq_int8.tflite", {"optimize": "size"}),
    ],
)
def test_a_streamed_model_matches_its_runtime(file, options):
    conversion = converter.convert(
        DATA / file, streaming=True, style="automaton", emit="llvm", verify_ir=True, **options
    )
    assert converter.check(conversion).passed


def test_an_instance_calls_the_users_function(tmp_path):
    (tmp_path / "p.lus").write_text("""
    function twice(x: int) returns (y: int);
    node total(x: int) returns (s: int) let s = twice(x) + (0 fby s); tel
    node main(n: int) returns (y: int) let y = reset total(n) every 0(001); tel""")
    model = converter.convert(tmp_path / "p.lus", style="automaton", link={"twice": lambda x: 2 * x}).load()
    assert [int(y) for (y,) in model.run([[np.int32(n)] for n in range(1, 8)])] == [2, 6, 12, 8, 18, 30, 14]


@pytest.mark.parametrize("options", [{"style": "loop"}, {"style": "automaton", "threads": 2}])
def test_wrong_options(options):
    with pytest.raises(UsageError, match="--style"):
        converter.convert(DATA / "torchscript_strided.onnx", **options)
