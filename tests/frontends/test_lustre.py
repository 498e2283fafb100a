"""The meaning of Lustre source, in the interpreter and in generated code, and its errors."""

import random
import re
from pathlib import Path

import numpy as np
import pytest

import converter
from frontends import lustre
from midlevel_tosa.errors import Refusal
from reactive.lus.interpreter import ProgramInterpreter

GATE = Path(__file__).parents[1] / "data/lustre/gate.lus"
X, C = [3, -7, 4, 9, -2, 6], [False, True, True, False, True, False]
HELPERS = """
node count() returns (n: int) let n = 0 fby n + 1; tel
node total(x: int) returns (s: int) let s = x + (0 fby s); tel
node positive(x: int) returns (ok: bool; y: int when ok) let ok = x > 0; y = x when ok; tel
node relay(c: bool; x: int) returns (ok: bool; y: int when ok) let ok = c; y = x when ok; tel
"""


def traces(folder, text, *inputs):
    """Each output's values, on which the interpreter and the compiled code must agree."""
    (folder / "p.lus").write_text(text)
    program, compiled = lustre.load(folder / "p.lus"), converter.convert(folder / "p.lus", verify_ir=True).load()
    interpreter, ticks = ProgramInterpreter(program), []
    for tick in zip(*inputs, strict=True):
        arrays = [np.asarray(x, port.type.dtype) for x, port in zip(tick, program.inputs, strict=True)]
        expected, got = interpreter.step(arrays), compiled.step(*arrays)
        for a, b in zip(expected, got, strict=True):
            assert (a is None) == (b is None)
            if a is not None:
                np.testing.assert_allclose(
                    b.astype(float),
                    a.astype(float),
                    atol=2e-5 * (a.dtype.kind == "f"),
                    rtol=1e-5 * (a.dtype.kind == "f"),
                )
        ticks.append([None if x is None else x.tolist() for x in expected])
    return [list(column) for column in zip(*ticks, strict=True)]


def outputs_of(folder, inputs, cases, data, rest="", equations=""):
    """One program computes all the cases, each a type and an expression."""
    outputs = "; ".join(f"y{i}: {case[0]}" for i, case in enumerate(cases))
    body = "\n".join(f"y{i} = {case[1]};" for i, case in enumerate(cases))
    return traces(folder, f"{HELPERS}node f({inputs}) returns ({outputs}) {rest} let {body} {equations} tel", *data)


def test_temporal_operators(tmp_path):
    cases = [
        ("int", "1 fby 2 fby x", [1, 2, 3, -7, 4, 9]),
        ("int", "x fby x + 1", [3, 4, -6, 5, 10, -1]),
        ("int", "0 -> x - pre x", [0, -10, 11, 5, -11, 8]),
        ("int", "5 -> previous", [5, 3, -7, 4, 9, -2]),
        ("int", "x when not c", [3, None, None, 9, None, 6]),
        ("int", "total(x when c)", [None, -7, -3, None, -5, None]),
        ("int", "total(x) when c", [None, -4, 0, None, 7, None]),
        ("int", "merge c (count()) (-1)", [-1, 0, 1, -1, 2, -1]),
        ("int", "if c then count() else -1", [-1, 1, 2, -1, 4, -1]),
        ("int", "(0 -> pre (x when c)) + k", [None, 2, -5, None, 6, None]),
        ("int", "x + k", [5, -5, 6, 11, 0, 8]),
        ("int when c", "k", [None, 2, 2, None, 2, None]),
        ("int", "condact(c, total, x, 100)", [100, -7, -3, -3, -5, -5]),
        ("int", "condact(not c, count, 9)", [0, 0, 0, 1, 1, 2]),
        ("int", "reset total(x) every c", [3, -7, 4, 13, -2, 4]),
        ("int", "reset total(x when c) every x > 5", [None, -7, -3, None, -2, None]),
        ("int", "merge 1(0) (x when 1(0)) 0", [3, 0, 0, 0, 0, 0]),
        ("int", "x when (10)", [3, None, 4, None, -2, None]),
        ("int", "x when c when (01)", [None, None, 4, None, None, None]),
        ("bool", "(0^2 1)", [False, False, True, False, False, True]),
        ("int", "(10) + (1)", [11] * 6),
        ("int", "merge ok kept 0", [3, 0, 4, 9, 0, 6]),
        ("int", "merge again relayed 0", [0, -7, 4, 0, -2, 0]),
        ("int", "merge c relayed 0", [0, -7, 4, 0, -2, 0]),
        ("int", "merge true (x when true) 0", X),
        ("int", "x when false", [None] * 6),
        ("int^2", "window(x when c, 2)", [None, [0, -7], [-7, 4], None, [4, -2], None]),
        ("int^3", "slide([x, 1], 3)", [[0, 3, 1], *([1, x, 1] for x in X[1:])]),
    ]
    locals_ = "var k, previous, kept, relayed: int; ok, again: bool;"
    equations = "k = 2; previous = pre x; (ok, kept) = positive(x); again, relayed = relay(c, x);"
    got = outputs_of(tmp_path, "x: int; c: bool", cases, [X, C], locals_, equations)
    for (_, text, expected), trace in zip(cases, got, strict=True):
        assert trace == expected, text


def test_integers_and_conversions(tmp_path):
    least = -(2**31)
    data = [[7, -7, 7, least, 200], [2, 2, 0, -1, -3], [1.9, -1.9, 3e10, np.nan, -300.5]]
    cases = [
        ("int", "a div b", [3, -3, 0, least, -66]),
        ("int", "a / b", [3, -3, 0, least, -66]),
        ("int", "a mod b", [1, -1, 7, 0, 2]),
        ("int", "a - 1 - 2 * 3", [0, -14, 0, 2**31 - 7, 193]),
        ("bool", "a = -2147483648 or a < 0 and b <> 2 => false", [True, True, True, False, True]),
        ("int", "int(x)", [1, -1, 2**31 - 1, 0, -300]),
        ("int8", "int8(x)", [1, -1, 127, 0, -128]),
        ("uint8", "uint8(x)", [1, 0, 255, 0, 0]),
        ("int8", "int8(a) * 20 + 1", [-115, 117, -115, 1, -95]),
        ("uint8", "uint8(a) div 2", [3, 124, 3, 0, 100]),
        ("int16", "1 fby int16(a) * 300", [1, 2100, -2100, 2100, 0]),
        ("uint32", "uint32(b) + 4000000000", [4000000002, 4000000002, 4000000000, 3999999999, 3999999997]),
        ("int64", "int64(a) * 2", [14, -14, 14, 2 * least, 400]),
        ("bool", "bool(b)", [True, True, False, True, True]),
        ("float", "float(b > 0) + float(b) / 2.0", [2, 2, 0, -0.5, -1.5]),
        ("int", "shift_right(a, 1)", [3, -4, 3, least // 2, 100]),
        ("int", "[10, 20, 30][b]", [30, 30, 10, 10, 10]),
        ("int", "[10, 20, 30][uint32(b)]", [30, 30, 10, 30, 30]),
    ]
    for (_, text, expected), trace in zip(cases, outputs_of(tmp_path, "a, b: int; x: float", cases, data), strict=True):
        assert trace == expected, text


def test_tensors_agree_with_numpy(tmp_path):
    rng = np.random.default_rng(0)
    v, m, w = rng.normal(size=6), rng.normal(size=(3, 6)), rng.normal(size=(6, 5))
    np.save(tmp_path / "w.npy", w)
    whole = np.trunc(m * 9)
    cases = [
        ("float^3", "v[1..3]", v[1:4]),
        ("float^3", "v[5..0 step -2]", v[::-2]),
        ("float^2", "m[1, 0..5 step 4]", m[1, ::4]),
        ("float^2^3", "m[0..2, [4, 1]]", m[:, [4, 1]]),
        ("float^8", "v | 1.5^2", np.r_[v, 1.5, 1.5]),
        ("float^6^2", "v^2", [v, v]),
        ("float^6^3", "if m > 0.0 then m * v else -1.0", np.where(m > 0, m * v, -1)),
        ("float^5^3", 'matmul(m, load("w.npy"))', m @ w),
        ("float^3", "matmul(m, v)", m @ v),
        ("float", "matmul(v, v)", v @ v),
        ("int^3", "matmul(int(m * 9.0), range(6))", whole @ np.arange(6)),
        ("int^3", "matmul(int8(m * 9.0), int8(m[0] * 9.0))", whole @ whole[0]),
        ("float^3^6", "transpose(m)", m.T),
        ("float^9^2", "reshape(m, 2, -1)", m.reshape(2, 9)),
        ("float^12^3", "concat(m, reverse(m))", np.hstack([m, m[:, ::-1]])),
        ("float^6", "mean(m, 0) + smallest(m)", m.mean(0) + m.min()),
        ("int^3", "argmax(m)", m.argmax(1)),
        ("bool^3", "any(m > 1.0, 1)", (m > 1).any(1)),
        ("float^6", "softmax(v)", np.exp(v) / np.exp(v).sum()),
        ("float^6", "clamp(atan(v), -0.2, 0.3) + v mod 0.25", np.clip(np.arctan(v), -0.2, 0.3) + np.fmod(v, 0.25)),
        ("float^4^2", "[rfft(v)]", [np.fft.rfft(v).real, np.fft.rfft(v).imag]),
        ("float^6", "irfft(rfft(v))", v),
        ("float^6^2", "[ifft(v, m[0])]", [np.fft.ifft(v + 1j * m[0]).real, np.fft.ifft(v + 1j * m[0]).imag]),
        ("float", "sum(v[0] * sin(float(range(5000))))", v[0] * np.sin(np.arange(5000)).sum()),
    ]
    got = outputs_of(tmp_path, "v: float^6; m: float^6^3", cases, [[v], [m]])
    for (_, text, expected), (value,) in zip(cases, got, strict=True):
        np.testing.assert_allclose(value, expected, atol=1e-5, err_msg=text)


def test_the_fixture_agrees_with_a_loop(tmp_path):
    chunks = np.random.default_rng(1).normal(size=(20, 5)).astype(np.float32)
    opened, bins, levels, _ = traces(tmp_path, GATE.read_text(), chunks, [4] * 20)
    samples, quiet, level = np.r_[np.zeros(12), chunks.ravel()], -1, -1.0
    for tick, chunk in enumerate(chunks):
        quiet = 0 if abs(chunk).max() > 1.5 else quiet + 1
        assert opened[tick] == (quiet <= 1) == (bins[tick] is not None)
        if quiet <= 1:
            level = (abs(np.fft.rfft(samples[5 * tick + 5 :][:12] * np.hanning(13)[:12])) ** 2)[1:4].sum()
        assert levels[tick] == pytest.approx(level, rel=1e-4)
    assert set(opened) == {True, False}


@pytest.mark.parametrize(
    ("equations", "culprit", "message"),
    [
        ("y = x + 1.0; t = 0;", "+", "type error: `+` cannot mix int and float"),
        ("y = x > 0; t = 0;", "y", "y is int, but gets bool"),
        ("y = int(int8(x) + 300); t = 0;", "+", "cannot mix int8 and int"),
        ("y = if x then 1 else 0; t = 0;", "if", "the condition of `if` cannot take int"),
        ("y = (x^3)[3]; t = 0;", "3]", "int^3 has no element 3"),
        ("y = sum(x^3 + x^2); t = 0;", "+", "do not broadcast"),
        ("y = sum(0^x); t = 0;", "x", "must be known at compile time"),
        ("y = total(x, x); t = 0;", "total", "Its inputs are (x: int)"),
        ("y = abs(); t = 0;", "abs", "Write abs(x)"),
        ("y = f(x, c); t = 0;", "f", "recursive: f uses f"),
        ("y = z; t = 0;", "z", "no variable or constant z"),
        ("y = 1; t = 0; t = 1;", "t = 1", "t is defined twice"),
        ("y = 1; x = 0;", "x", "x is an input"),
        ("y = 1 t = 0;", "t", "unexpected `t`"),
        ("y = x $ 1;", "$", "cannot read"),
        ("t = x when c; y = t + x;", "+", "clock mismatch: x is on the base clock"),
        ("y = merge c x 0; t = 0;", "merge", "clock mismatch"),
        ("y = t + 1; t = total(y);", "+", "causality cycle"),
        ("y = pre x; t = 0;", "pre", "initialisation error"),
        ("y = t + 1; t = pre x;", "pre", "the output y depends on it"),
        ("y = 0 -> pre t; t = pre x;", "pre x", "a `pre` depends on it"),
        ("y = 0 fby t; t = pre x;", "pre", "a `fby` depends on it"),
        ("y = 0 -> total(pre x); t = 0;", "pre", "an input of total"),
        ("y = 0 -> merge c (pre (x when c)) 0; t = 0;", "pre", "a `merge` depends on it"),
        ('y = load("none.npy"); t = 0;', "load", "cannot read none.npy"),
    ],
)
def test_errors_show_their_place(equations, culprit, message):
    text = f"{HELPERS}node f(x: int; c: bool) returns (y: int) var t: int; let\n{equations}\ntel"
    with pytest.raises(Refusal) as caught:
        lustre.read(text, "p.lus")
    head, line, mark = str(caught.value).split("\n")
    assert message in head
    if "causality" in message:
        assert {"y", "t", "total.s"} <= set(re.findall(r"[\w.]*\w", head))
        culprit = equations[mark.index("^") - 4 :]  # any equation of the cycle will do
    column = equations.index(culprit)
    assert head.startswith(f"p.lus:7:{column + 1}: ")
    assert (line, mark) == (f"    {equations}", f"    {' ' * column}^")


def test_a_declared_clock_is_checked_even_in_an_unused_node():
    text = "node f(x: int; c: bool) returns (y: int when c) let y = x; tel node g() returns (y: int) let y = 1; tel"
    with pytest.raises(Refusal, match=r"p\.lus:1:\d+: clock mismatch"):
        lustre.read(text, "p.lus")


def test_mutated_sources_are_read_or_refused():
    rng, text = random.Random(0), GATE.read_text()
    tokens = re.findall(r"\w+(?:\.\d+)?|\(\*.*\*\)|->|<=|\.\.|\s+|.", text)
    names = [token for token in tokens if token.isidentifier()]
    extras = ["0", "-1", "99999999999", "1e99", "(", "^", '"', "\0", "é", "(*", "1(0)", "pre ", "true", "[1]", "(1, 2)"]
    outcomes = set()
    for _ in range(400):
        mutant = list(tokens)
        for _ in range(rng.randint(1, 2)):
            place = rng.choice([i for i, token in enumerate(mutant) if token.strip()])
            pool = names if mutant[place].isidentifier() and rng.random() < 0.6 else rng.choice([tokens, extras, [""]])
            mutant[place] = rng.choice(pool)
        try:
            outcomes.add(type(lustre.read("".join(mutant), "p.lus")).__name__)
        except Refusal as refusal:
            assert re.match(r"p\.lus:\d+:\d+: ", str(refusal)), "".join(mutant)
            outcomes.add(refusal.problem.split(":")[0])
    assert {"Program", "syntax error", "type error"} <= outcomes


def test_deep_nesting_is_refused():
    with pytest.raises(Refusal, match="nested too deeply"):
        lustre.read(f"node f(x: int) returns (y: int) let y = {'- ' * 3000}x; tel")
