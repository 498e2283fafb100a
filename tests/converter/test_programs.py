"""The commands on a Lustre program."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from converter import convert
from converter.execution.running import run
from converter.measurement.benchmark import bench
from converter.measurement.inspection import inspect
from converter.options import UsageError
from converter.validation.checking import check
from midlevel_tosa.errors import Refusal

GATE = Path(__file__).parents[1] / "data/lustre/gate.lus"


def written(folder, text, name="p.lus"):
    (folder / name).write_text(text)
    return folder / name


def test_check_inspect_and_bench():
    conversion = convert(GATE, emit=["c", "obj"])
    result = check(conversion)
    assert result.passed and "tick interpreter" in result.reference
    assert 0 < result.comparisons[1].frames < result.ticks
    timing = [(port["period"], port["first_tick"]) for port in conversion.manifest["outputs"]]
    assert timing == [(1, 1), (0, 1), (1, 1), (3, 3)]
    runs = {(layer.kind, layer.name): layer.runs for layer in inspect(conversion).layers}
    assert (runs["power", "re"], runs["gate", "loud"]) == ("some ticks", "every tick")
    assert bench(convert(GATE, emit="obj"), frames=5, seconds=0.02).back_end_ns["LLVM"] > 0


def test_check_sees_the_right_values_on_the_wrong_ticks(tmp_path):
    text = "node f() returns (y: int) let y = 7 when {}; tel"
    ours, other = (convert(written(tmp_path, text.format(word)), emit="obj") for word in ("(10)", "(01)"))
    assert check(ours).passed
    result = check(replace(ours, compiled=replace(ours.compiled, streamed=other.compiled.streamed)))
    assert result.comparisons[0].problem == "it is wrongly present on tick 1"


def test_an_external_function(tmp_path):
    text = """extern function split(x: int^3) returns (low, high: int);
    node f(x: int^3; c: bool) returns (y: int) var a, b: int;
    let (a, b) = split(x when c); y = merge c (b - a) 0; tel"""
    code = "#include <stdint.h>\nvoid split(const int32_t *x, int32_t *a, int32_t *b) { *a = x[0]; *b = x[1] + x[2]; }"
    conversion = convert(written(tmp_path, text), link=written(tmp_path, code, "split.c"))
    inputs = {"x": np.arange(9).reshape(3, 3), "c": np.array([True, False, True])}
    assert run(conversion, inputs).outputs["y"].tolist() == [3, 0, 9]
    assert check(conversion, frames=10).passed


def test_the_main_node_and_options():
    assert convert(GATE, node="count").manifest["inputs"] == []
    with pytest.raises(Refusal, match="one of count, power, gate"):
        convert(GATE, node="none")
    with pytest.raises(UsageError, match="--streaming has no meaning"):
        convert(GATE, streaming=True)


def test_the_source_is_never_overwritten(tmp_path):
    source = written(tmp_path, GATE.read_text())
    with pytest.raises(Refusal, match="replace"):
        convert(source, emit="lus").save(tmp_path)
    assert source.read_text() == GATE.read_text()


@pytest.mark.parametrize("next_value", ["n * n + 1", "n + 7 div (n - n)"])
def test_clocks_that_overflow_or_divide_by_zero(tmp_path, next_value):
    text = f"node f(x: int) returns (y: int) var n: int; let n = 3 fby {next_value}; y = x when (n > 0); tel"
    assert check(convert(written(tmp_path, text), emit="obj"), frames=20).passed
