"""Every cross target gives the source's results under QEMU, and the runner measures truly and fails cleanly."""

import json
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import onnx.parser
import pytest

import converter
from codegen import targets
from converter import cli
from converter.execution.runners import emulated
from converter.execution.runners.emulated import EmulatedRunner
from tests.converter.random_models import needs_board, sample

BOARDS = {name: board for name in targets.PROCESSORS if (board := targets.resolve(name).board)}
SAMPLE = ["cortex-m0", "cortex-m4", "cortex-m7", "cortex-m33", "cortex-m55", "rv32imc", "aarch64"]
pytestmark = needs_board(*SAMPLE)
DATA = Path(__file__).parents[1] / "data"
INTEGER, FLOAT = DATA / "keras3_tcn_causal_int8.tflite", DATA / "keras3_conv1d_lstm.onnx"
FAMILIES = ["cortex-m0", "cortex-m4", "rv32imc", "aarch64"]
UNALIGNED = "char *volatile odd = (char *)y + 1; *(volatile int *)odd = 0"
ONES = np.ones((1, 3), np.float32)


def pointwise(operator):
    text = f'<ir_version: 8, opset_import: ["" : 17]> g (float[1,3] x) => (float[1,3] y) {{ y = {operator}(x) }}'
    return onnx.parser.parse_model(text)


@cache
def tiny(target):
    return converter.convert(pointwise("Relu"), name="m", target=target)


def stand_in(target, step, flush=0):
    """A runner for a step whose behaviour is known, behind a real header."""
    source = f"""#include "m.h"
        void m_reset(m_state *state) {{}}
        uint32_t m_frames(const m_state *state, int output) {{ return 1; }}
        uint32_t m_flush(m_state *state, m_scratch *scratch, float *y) {{ return {flush}; }}
        uint32_t m_step(m_state *state, m_scratch *scratch, const float *x, float *y) {{ {step}; return 1; }}"""
    return EmulatedRunner("C", tiny(target), {"m.h": tiny(target).files()["m.h"], "m.c": source.encode()})


def alter_board(monkeypatch, name, **changes):
    """In place, as conversions that are cached hold the target already."""
    monkeypatch.setitem(vars(targets.resolve(name)), "board", replace(BOARDS[name], **changes))


def test_every_cross_target_has_a_board():
    assert set(BOARDS) == {name for name in targets.PROCESSORS if not name.startswith(("host", "generic", "x86-64"))}


@pytest.mark.parametrize("target", SAMPLE)
@pytest.mark.parametrize("model", [INTEGER, FLOAT], ids=["integer", "float"])
def test_a_streamed_model_matches_its_source_with_both_back_ends(model, target):
    result = converter.check(converter.convert(model, streaming=True, target=target, emit=["c", "obj"]), frames=60)
    assert result.passed, str(result)
    assert [comparison.back_end for comparison in result.comparisons] == ["C", "LLVM"]


def test_flush_gives_the_frames_that_wait_for_look_ahead():
    conversion = converter.convert(DATA / "torchscript_lookahead.onnx", streaming=True, target="cortex-m4", emit="llvm")
    assert conversion.compiled.machine.pacing.flushes
    assert converter.check(conversion, frames=30).passed


@pytest.mark.parametrize("target", SAMPLE)
def test_instructions_are_counted_exactly(target):
    nops = "nop\\n" * 101
    step = f'for (int n = *(const uint8_t *)x; n; n--) __asm__ volatile("{nops}")'
    stream = [[np.full((1, 3), n, np.uint32).view(np.float32)] for n in (1, 2, 201, 3, 1)]
    measured = stand_in(target, step).measure(stream)
    one, two, many, three, again = measured.instructions
    assert 102 <= two - one <= 105  # the loop takes one (the M55) to four of its own
    assert (three - two, many - one, again) == (two - one, 200 * (two - one), one)
    assert one < 125
    assert (measured.worst_tick, measured.worst_instructions) == (3, many)


def test_a_counter_of_another_rate_is_noticed(monkeypatch):
    alter_board(monkeypatch, "cortex-m4", counter_hz=26_000_000)
    with pytest.raises(converter.Refusal, match="does not count time"):
        stand_in("cortex-m4", "").measure([[ONES]])


@pytest.mark.parametrize("target", FAMILIES)
def test_stack_and_flash_are_measured(target):
    step = """static const volatile uint8_t __attribute__((section(".rodata.t"))) table[5000] = {1};
        volatile uint8_t local[600];
        for (int i = 0; i < 600; i++) local[i] = table[i]"""
    measured = stand_in(target, step).measure([[ONES]])
    assert 600 <= measured.stack_bytes <= 640
    assert 5000 < measured.flash_bytes < 5200


@pytest.mark.parametrize(
    ("target", "step", "words"),
    [
        *((target, "__builtin_trap()", "faulted after 0 steps, at address 0x") for target in FAMILIES),
        *(
            pytest.param(target, "__builtin_trap()", "faulted after 0 steps", marks=needs_board(target))
            for target in ("armv7-a-neon", "wasm32")
        ),
        *(
            pytest.param(target, UNALIGNED, "faulted", marks=needs_board(target))
            for target in ("cortex-m0", "cortex-m23", "xtensa")
        ),
        ("cortex-m4", "y[3] = 0", "wrote outside the output 'y'"),
        ("cortex-m4", "((char *)state)[-1] = 0", "wrote outside its state"),
        ("cortex-m4", "return 1u << 31", "reported an error"),
    ],
)
def test_bad_code_is_reported(target, step, words):
    with pytest.raises(converter.Refusal, match=words):
        stand_in(target, step).run([[[ONES]]])


def test_a_hang_is_reported(monkeypatch):
    monkeypatch.setattr(emulated, "_MOST_FLUSHES", 5)
    with pytest.raises(converter.Refusal, match="flush had not ended"):
        stand_in("cortex-m4", "", flush=1).run([[[ONES]]])
    monkeypatch.setattr(emulated, "PATIENCE_SECONDS", 0.3)
    with pytest.raises(converter.Refusal, match="hung"):
        stand_in("cortex-m4", "for (;;) {}").run([[[ONES]]])


@pytest.mark.parametrize("size", [8, 4096], ids=["before compiling", "at the link"])
def test_a_model_that_does_not_fit_is_told_so(monkeypatch, size):
    alter_board(monkeypatch, "cortex-m4", size=size)
    with pytest.raises(converter.Refusal, match=r"does not fit .* mps2-an386"):
        converter.bench(tiny("cortex-m4"))


def test_missing_tools_are_named_with_their_packages(monkeypatch, tmp_path):
    conversion = tiny("rv32imc")
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(converter.Refusal, match="apt-get install gcc-riscv64-unknown-elf qemu-system-misc"):
        converter.check(conversion)


@pytest.mark.parametrize("target", ["cortex-m0", "cortex-m55", "aarch64"])
def test_libm_is_linked(target):
    assert converter.check(converter.convert(pointwise("Sin"), target=target, emit=["c", "obj"]), frames=5).passed


@pytest.mark.parametrize("emit", ["c", "obj"])
def test_risc_v_needs_a_c_library_only_for_libm(monkeypatch, emit):
    alter_board(monkeypatch, "rv32imc", toolchain=replace(BOARDS["rv32imc"].toolchain, libm_specs="absent.specs"))
    assert converter.check(converter.convert(pointwise("Tanh"), target="rv32imc", emit=emit), frames=5).passed
    with pytest.raises(converter.Refusal, match="apt-get install picolibc-riscv64-unknown-elf"):
        converter.check(converter.convert(pointwise("Sin"), target="rv32imc", emit=emit), frames=5)


def test_bench_reports_each_tick_in_json_and_says_what_it_counts(capsys):
    def output(*extra):
        with pytest.raises(SystemExit) as stop:
            cli.main(["bench", str(INTEGER), "--streaming", "--target", "cortex-m4", "--frames", "40", *extra])
        assert not stop.value.code
        return capsys.readouterr().out

    report, text = json.loads(output("--json")), output()
    manifest, measured = report["manifest"], report["bench"]["back_ends"]["C"]
    assert len(measured["instructions"]) >= 40
    assert measured["worst_instructions"] > manifest["macs_per_step"] / 2  # SMLAD does two
    assert measured["flash_bytes"] > manifest["weight_bytes"]
    assert measured["ram_bytes"] == manifest["state_bytes"] + manifest["scratch_bytes"] + measured["stack_bytes"]
    assert f"{measured['worst_instructions']:,}" in text
    assert "Cycles are estimates for a Cortex-M4" in text


def test_threads_are_refused_on_an_emulated_board():
    conversion = converter.convert(sample(3, "window", ["GRU"]).model, streaming=True, target="armv8-a", threads=2)
    with pytest.raises(converter.Refusal, match="leave out --threads"):
        converter.check(conversion)
