"""Attention, positions and growing caches, against onnxruntime or NumPy."""

import subprocess
from pathlib import Path

import numpy as np
import pytest

import converter
from converter import cli
from converter.validation.checking import check
from midlevel_tosa.errors import Refusal
from tests.frontends.onnx_support import data, floats, ints, parse, reference, single
from tests.reactive.ticks import assert_close

DATA = Path(__file__).parent.parent / "data" / "modern"
CAUSAL = "allowed = GreaterOrEqual(d, zero)"
BAND = "near = Less(d, five) past = GreaterOrEqual(d, zero) allowed = And(near, past)"
STORED = "allowed = Slice(triangle, zeros, both, axes)"
WEIGHTS = {name: floats(7, 6, seed=seed) / 2 for seed, name in enumerate(("wq", "wk", "wv"))}
NUMBERS = {"zero": 0, "one": 1, "two": 2, "five": 5, "first": ints(0), "second": ints(1), "zeros": ints(0, 0)}
NUMBERS |= {"axes": ints(0, 1), "hidden": np.float32(-1e9), "triangle": np.tril(np.ones((12, 12), bool))}
NUMBERS |= {"table": floats(12, 7), "rates": np.float32([[1, 0.31, 0.0123]]), "pairs": np.int64(100)}


def model(body, length="T", ports="", outputs="", **numbers):
    head = "n = Shape<start=1, end=2>(x) both = Concat<axis=0>(n, n) count = Squeeze(n) p = Range(zero, count, one)"
    head += " i = Unsqueeze(p, second) j = Unsqueeze(p, first) d = Sub(i, j)"
    text = f"g (float[1, {length}, 7] x{ports}) => (float[1, ?, ?] y{outputs}) {{ {head} {body} }}"
    return parse(text, **WEIGHTS, **NUMBERS, **numbers)


def attention(mask, source="x", **options):
    body = f"q = MatMul({source}, wq) k = MatMul({source}, wk) v = MatMul({source}, wv) t = Transpose<perm=[0,2,1]>(k)"
    body += " s = MatMul(q, t) m = Where(allowed, s, hidden) w = Softmax(m) y = MatMul(w, v)"
    return model(f"{mask} {body}", **options)


def streamed(conversion, x, *more):
    loaded = conversion.load()
    calls = [loaded.step(*(a[:, t : t + 1] for a in (x, *more))) for t in range(x.shape[1])] + loaded.flush()
    return np.concatenate([call[0] for call in calls if call[0] is not None], 1)


def assert_equals(conversion, source, frames):
    x = floats(1, frames, 7)
    assert_close(streamed(conversion, x), reference(source, {"x": x})[0])


@pytest.mark.parametrize(
    ("name", "first_tick", "most_state"),
    [("attn_band_lookahead.dy_dyn", 3, 1500), ("attn_chunk.dy_dyn", 4, 1800), ("attn_rope_gqa.dy_dyn", 1, 2200)],
)
def test_exports_stream_from_small_rings(name, first_tick, most_state):
    conversion = converter.convert(DATA / f"{name}.onnx", streaming=True, max_context=40, strict=True)
    compiled = conversion.compiled
    assert compiled.machine.outputs[0].first_tick == first_tick and compiled.program.state_bytes <= most_state
    for frames in (1, 2, 5, 39):
        assert_equals(conversion, str(DATA / f"{name}.onnx"), frames)


@pytest.mark.parametrize("mask", [CAUSAL, STORED])
def test_past_the_context_each_frame_sees_the_last_ones(mask):
    assert_equals(converter.convert(attention(mask), streaming=True, max_context=5), attention(BAND), 30)


def test_a_stored_triangle_goes_on_past_its_end():
    assert_equals(converter.convert(attention(STORED), streaming=True, max_context=40), attention(CAUSAL), 30)


def test_a_band_ignores_a_shorter_context():
    conversion = converter.convert(attention(BAND), streaming=True, max_context=2)
    assert "changes nothing" in conversion.summary
    assert_equals(conversion, attention(BAND), 30)


@pytest.mark.parametrize(("mask", "options"), [(BAND, {}), (CAUSAL, {"max_context": 5})])
def test_continuous_extends_a_mask(mask, options):
    conversion = converter.convert(attention(mask, length=14), streaming=True, continuous=True, **options)
    assert_equals(conversion, attention(BAND), 40)


@pytest.mark.parametrize(
    "mask",
    [
        CAUSAL,
        "r = Mod(d, five) lag = Equal(r, zero) past = GreaterOrEqual(d, zero) allowed = And(lag, past)",
        BAND.replace("allowed", "band") + " sink = Less(j, two) early = And(sink, past) allowed = Or(band, early)",
        BAND.replace("allowed", "band") + " row = Equal(i, pairs) all = And(row, past) allowed = Or(band, all)",
    ],
)
def test_what_reaches_the_start_needs_a_context(mask):
    with pytest.raises(Refusal, match=r"layer 'y' \(MatMul\).*--max-context"):
        converter.convert(attention(mask), streaming=True)
    assert_equals(converter.convert(attention(mask), streaming=True, max_context=110), attention(mask), 105)


def test_a_distant_key_widens_the_band():
    source = attention(BAND.replace("allowed", "band") + " far = Equal(d, pairs) allowed = Or(band, far)")
    assert_equals(converter.convert(source, streaming=True), source, 230)


@pytest.mark.parametrize("mask", ["allowed = Less(d, five)", "allowed = LessOrEqual(d, zero)"])
def test_what_sees_the_future_is_refused_or_buffered(mask):
    with pytest.raises(Refusal, match=r"layer 'y'.*needs the future"):
        converter.convert(attention(mask), streaming=True, max_context=9)
    conversion = converter.convert(attention(mask, length=9), streaming=True, time_axis=1)
    assert "buffered" in conversion.warnings[0]
    assert_equals(conversion, attention(mask, length=9), 9)


def test_a_query_without_keys_averages_the_future_too():
    mask, ports = "past = GreaterOrEqual(d, zero) allowed = And(past, real)", ", bool[1, {}] real"
    endless = converter.convert(attention(mask, ports=ports.format("T")), streaming=True, max_context=9)
    assert "may hide every key" in endless.warnings[0]
    source, x, real = attention(mask, length=9, ports=ports.format(9)), floats(1, 9, 7), np.arange(9)[None] > 1
    conversion = converter.convert(source, streaming=True, time_axis={"x": 1, "real": 1})
    assert_close(streamed(conversion, x, real), reference(source, {"x": x, "real": real})[0])


def test_absent_keys_count_as_the_zero_point():
    body = """q = QuantizeLinear(x, step, qz) t = Transpose<perm=[0,2,1]>(q) s = MatMulInteger(q, t, qz, qz)
        f = Cast<to=1>(s) scaled = Mul(f, tiny) m = Where(allowed, scaled, nothing) w = QuantizeLinear(m, step, wz)
        sums = MatMulInteger(w, q, wz, qz) y = Cast<to=1>(sums)"""
    numbers = {"step": np.float32(1 / 16), "tiny": np.float32(1 / 1024), "nothing": np.float32(0)}
    source = model(f"{BAND} {body}", qz=np.uint8(119), wz=np.uint8(131), **numbers)
    assert_equals(converter.convert(source, streaming=True), source, 13)


def test_a_low_zero_point_is_no_mask():
    body = """t = Transpose<perm=[0,2,1]>(x) s = MatMul(x, t) q = QuantizeLinear(s, step, low)
        r = DequantizeLinear(q, step, low) m = Where(allowed, r, hidden) w = Softmax(m) y = MatMul(w, x)"""
    source = model(f"{BAND} {body}", step=np.float32(2**-11), low=np.int16(-32768))
    source.opset_import[0].version = 21
    x = np.round(floats(1, 13, 7) * 8) / 8
    assert_close(streamed(converter.convert(source, streaming=True), x), reference(source, {"x": x})[0])


def test_an_absent_key_has_no_infinite_score():
    """A ring starts with zeros, and an inverse distance would divide by them."""
    body = """e = Exp(x) t = Transpose<perm=[0,2,1]>(e) s = MatMul(e, t) r = Reciprocal(s)
        kept = Cast<to=1>(allowed) w = Mul(r, kept) y = MatMul(w, x)"""
    source = model(f"{BAND} {body}")
    assert_equals(converter.convert(source, streaming=True), source, 13)


def test_onnxruntimes_fused_attention_streams():
    operands = [data(1, 11, 7, time=1), floats(7, 18) / 2, floats(18)]
    source, _ = single("Attention", operands, domain="com.microsoft", num_heads=2, unidirectional=1)
    x = operands[0].array
    assert_close(
        streamed(converter.convert(source, streaming=True, max_context=11), x), reference(source, {"in0": x})[0]
    )


@pytest.mark.parametrize("options", [{}, {"style": "automaton"}, {"threads": 2}, {"frames_per_step": 5}])
@pytest.mark.parametrize("lookup", ["Gather(table, p)", "Slice(table, first, n)"])
def test_past_a_table_the_step_reports_an_error(lookup, options):
    source, size = model(f"e = {lookup} y = Add(x, e)"), options.get("frames_per_step", 1)
    loaded, x = converter.convert(source, streaming=True, **options).load(), floats(1, size, 7)
    for _ in range(2):
        given = np.concatenate([loaded.step(x)[0] for _ in range(12 // size)], 1)
        assert_close(given, np.tile(x, (1, 12 // size, 1)) + NUMBERS["table"][: given.shape[1]])
        with pytest.raises(Refusal, match="12 frames"):
            loaded.step(x)
        loaded.reset()


def test_the_limit_survives_printing(tmp_path):
    converter.convert(model("e = Gather(table, p) y = Add(x, e)"), streaming=True, name="m", emit="lus").save(tmp_path)
    again = converter.convert(tmp_path / "m.lus", emit="llvm")
    assert again.compiled.machine.pacing.max_frames == 12 and check(again).passed


def test_sines_of_positions_do_not_drift(tmp_path):
    """In float32, the angle of the last frame would be off by 0.03."""
    body = "f = Cast<to=1>(i) angles = Mul(f, rates) sines = Sin(angles) y = Unsqueeze(sines, first)"
    converter.convert(model(body), streaming=True, name="m", target="generic").save(tmp_path)
    main = """#include <stdio.h>
        #include "m.h"
        int main(void) {
            static m_state state; static m_scratch scratch; float x[7] = {0}, y[3];
            m_reset(&state);
            for (int t = 0; t <= 3000001; t++) m_step(&state, &scratch, x, y);
            printf("%.9f %.9f %.9f", y[0], y[1], y[2]);
        }"""
    (tmp_path / "main.c").write_text(main)
    subprocess.run(["cc", "-O1", "main.c", "m.c", "-lm"], cwd=tmp_path, check=True)
    given = np.array(subprocess.check_output(tmp_path / "a.out").split(), float)
    np.testing.assert_allclose(given, np.sin(3000001 * NUMBERS["rates"][0].astype(float)), atol=1e-6)


def cached_step(present="keys", extra="", past="past"):
    ports = f"float[1, new, 7] x, float[1, P, 6] {past}_a, float[1, P, 6] {past}_b"
    body = f"""q = MatMul(x, wq) k = MatMul(x, wk) v = MatMul(x, wv)
        keys = Concat<axis=1>({past}_a, k) values = Concat<axis=1>({past}_b, v) {extra} one_out = Identity({present})
        t = Transpose<perm=[0,2,1]>(keys) s = MatMul(q, t) w = Softmax(s) y = MatMul(w, values)"""
    outputs = "float[1, ?, 6] values, float[1, ?, 6] y, float[1, ?, 6] one_out"
    return parse(f"g ({ports}) => ({outputs}) {{ {body} }}", **WEIGHTS)


def test_growing_caches_become_rings():
    conversion = converter.convert(cached_step(), streaming=True, max_context=5, strict=True)
    machine = conversion.compiled.machine
    assert [port.port.name for port in (*machine.inputs, *machine.outputs)] == ["x", "y"]
    assert_equals(conversion, attention(BAND), 23)
    program = converter.convert(cached_step(), streaming=True, max_context=1000).compiled.program
    assert program.scratch_bytes < 1000 * 6 * 4  # no room for a copy of a cache


@pytest.mark.parametrize(
    ("past", "options"), [("arg", {}), ("past", {"state": {"past_a": "one_out", "past_b": "values"}})]
)
def test_caches_need_neither_names_nor_flags(past, options):
    conversion = converter.convert(cached_step(past=past), streaming=True, max_context=5, strict=True, **options)
    assert_equals(conversion, attention(BAND), 23)


def test_a_model_that_treats_an_empty_cache_apart_is_refused():
    ports, outputs = "float[1, 1, 6] x, float[1, P, 6] past", "float[1, 1, 6] y, float[1, ?, 6] present"
    body = """present = Concat<axis=1>(past, x) total = ReduceSum(present, second) start = Tanh(x)
        n = Shape<start=1, end=2>(past) later = Greater(n, zero) y = Where(later, total, start)"""
    with pytest.raises(Refusal, match="short cache, of 0 frames"):
        converter.convert(parse(f"g ({ports}) => ({outputs}) {{ {body} }}", **NUMBERS), streaming=True, max_context=5)


def test_a_growing_cache_needs_a_context():
    with pytest.raises(Refusal, match=r"layer 'keys'.*--max-context"):
        converter.convert(cached_step(), streaming=True)


def test_a_cache_that_comes_back_changed_is_no_ring():
    with pytest.raises(Refusal):
        converter.convert(cached_step("faded", "faded = Tanh(keys)"), streaming=True, max_context=5)


@pytest.mark.parametrize("name", ["kv_growing.dy_dyn", "attn_rope_gqa.dy_dyn"])
def test_check_compares_within_the_context(name, capsys):
    with pytest.raises(SystemExit) as done:
        cli.main(["check", str(DATA / f"{name}.onnx"), "--streaming", "--max-context", "9", "--emit", "llvm"])
    assert not done.value.code and "27 frames: ok" in capsys.readouterr().out


@pytest.mark.parametrize("options", [{}, {"frames_per_step": 2}, {"continuous": True}])
def test_check_compares_the_start_of_a_window_that_exceeds_the_context(options):
    source = attention(CAUSAL, length=14)
    result = check(converter.convert(source, streaming=True, max_context=6, emit="llvm", **options))
    assert result.passed and f"first {6 // options.get('frames_per_step', 1)} frames" in str(result)


def test_exact_angles_beside_a_cache_have_a_self_test():
    conversion = converter.convert(DATA / "kv_growing.dy_dyn.onnx", streaming=True, max_context=9, self_test=True)
    assert "self_test" in str(conversion.files())


def test_packed_positions_are_a_plain_range():
    """As language models build their masks: the sequences in a batch are told apart by jumps in the positions."""
    mask = """p0 = Slice(p, first, second) before = Sub(p0, one) longer = Concat<axis=0>(before, p)
        more = Add(n, second) early = Slice(longer, first, n) late = Slice(longer, second, more) step = Sub(late, early)
        even = Equal(step, one) jump = Not(even) jumps = Cast<to=7>(jump) ids = CumSum(jumps, zero)
        a = Gather(ids, i) b = Gather(ids, j) same = Equal(a, b) past = GreaterOrEqual(d, zero)
        allowed = And(same, past)"""
    assert_equals(converter.convert(attention(mask), streaming=True, max_context=5, strict=True), attention(BAND), 20)
