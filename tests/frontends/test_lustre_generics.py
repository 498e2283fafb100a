"""Includes, generic nodes and assertions."""

import re
from pathlib import Path

import numpy as np
import pytest

import converter
from frontends import dependencies, lustre
from midlevel_tosa.errors import Refusal
from tests.frontends.test_lustre import traces

GENERIC = """
node scaled(x: T^n; type T; const n; const by = n; const how = "times" | "plus") returns (y: T^n)
const TWICE = 2 * by;
let
  assert(by <> 7, "{by} with {how} is unlucky", "Give another.");
  y = if how = "times" then x * TWICE else x + TWICE;
tel
node total(x: T; type T; const start: int = 0) returns (s: T) let s = x + (start fby s); tel
node ends(x: int^n; const n; const both: bool = false) returns (y: int^count)
const count = if both then 2 else 1;
let y = if both then [x[0], x[n - 1]] else [x[0]]; tel
node flag(c: bool; const gain: float = 1.0) returns (y: float) let y = gain * float(c); tel
"""
MAIN = "node main(x: int) returns (y: int) let y = f(x); tel"


def adding(name, amount):
    return f"node {name}(x: int) returns (y: int) let y = x + {amount}; tel\n"


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(text.encode())


def refusal(folder, text):
    (folder / "p.lus").write_text(text)
    with pytest.raises(Refusal) as caught:
        lustre.load(folder / "p.lus")
    return str(caught.value).replace(f"{folder}/", "")


def test_parameters_are_named_inferred_or_defaults(tmp_path):
    cases = [
        ("int^3", "scaled([x, 1, 2])", [[6, 6, 12], [12, 6, 12], [18, 6, 12]]),
        ("int8^1^1", "scaled([[int8(x)]], how = HOW, by = -2)", [[[-3]], [[-2]], [[-1]]]),
        ("int", "reset total(x, start = 10) every x = 3", [11, 13, 13]),
        ("int", "condact(x > 1, total, x, start = 10, -1)", [-1, 12, 15]),
        ("int^3", "ends([x, 5, 6]) | ends([x, 8], both = (1 < 2))", [[1, 1, 8], [2, 2, 8], [3, 3, 8]]),
        ("float", "flag((x = 2), gain = 3)", [0, 3, 0]),
    ]
    outputs = "; ".join(f"y{i}: {case[0]}" for i, case in enumerate(cases))
    body = "".join(f"y{i} = {case[1]};" for i, case in enumerate(cases))
    text = f'const HOW = "plus"; node main(x: int) returns ({outputs}) let {body} tel {GENERIC}'
    assert traces(tmp_path, text, [1, 2, 3]) == [case[2] for case in cases]


def test_new_words_stay_free_as_names(tmp_path):
    text = """const a = 1; include = 2;
    node assert(c: bool) returns (size: int) let size = int(c); tel
    node main(x: int) returns (assert: int) let assert = assert(x = include) + a; tel"""
    assert traces(tmp_path, text, [1, 2]) == [[1, 2]]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("scaled([x], by = 7)[0]", r'p.lus:1:44: in scaled: 7 with "times" is unlucky. Give another.'),
        ('scaled([x], how = "minus")[0]', r'p.lus:1:44: .*how cannot be "minus". Give "times" or "plus".'),
        ("scaled([x], bye = 1)[0]", r"p.lus:1:56: scaled has no parameter bye. Did you mean by\?"),
        ("scaled([x], by = 1, by = 2)[0]", "by is given twice"),
        ("scaled([x], by = x)[0]", "the parameter by of scaled must be known at compile time"),
        ("scaled([x], n = 2)[0]", r"the input x of scaled is int\^2, but gets int\^1"),
        ("scaled(x)", "has more axes than int"),
        ("scaled([x], 3)[0]", "cannot take 2 values.*name = value"),
        ("scaled([x], by = 0.5)[0]", r"p.lus:5:\d+: type error.*scaled is called at p.lus:1:44"),
        ("total(x, start = 0.5)", "p.lus:1:44: in total: type error: start is int, but gets float"),
        ("ends([x], both = true and false)[0]", "needs brackets"),
        ('preemphasis([1.0], coefficient = "a")', "p.lus:1:44: in preemphasis: .*cannot be a text"),
    ],
)
def test_a_wrong_call_is_shown(tmp_path, call, message):
    text = f'node main(x: int) returns (y: int) let y = {call}; tel{GENERIC}include "audio";'
    assert re.search(message, refusal(tmp_path, text))


def test_each_file_keeps_its_own_names_and_paths(tmp_path):
    files = {
        "my lib/a.lus": '\ufeffinclude "b.lus";\r\nconst K = load("k.npy");\r\n' + adding("f", "g(K) + _h(0)"),
        "my lib/b.lus": adding("g", 10) + adding("_h", 5),
    }
    files["my lib/a.lus"] += adding("_h", 100)
    write(tmp_path, files)
    np.save(tmp_path / "my lib/k.npy", 3)
    text = f'const K = 0; include "my lib/a.lus"; {adding("g", 1000)} {MAIN} include "my lib/../my lib/b.lus";'
    assert traces(tmp_path, text.replace("f(x)", "g(f(x))"), [1]) == [[1114]]
    with dependencies.recording() as read:
        assert lustre.load(tmp_path / "p.lus", node="f").main.name == "f"
    assert {file.name for file in read} == {"a.lus", "b.lus", "k.npy"}
    # Two nodes are called g.
    converter.convert(tmp_path / "p.lus", emit=["lus"]).save(tmp_path / "out")
    assert converter.convert(tmp_path / "out/p.lus").load().step(np.int32(1))[0] == 1114


def test_an_included_import_finds_its_calibration(tmp_path):
    digits = Path(__file__).parents[2] / "models/spoken_digits"
    write(tmp_path, {"lib/m.lus": 'import m = "m.onnx" with streaming, quantize = int8, calibration = "m.ranges";'})
    for suffix in ("onnx", "ranges"):
        (tmp_path / f"lib/m.{suffix}").symlink_to(digits / f"spoken_digits.{suffix}")
    main = "node main(x: float^40) returns (ok: bool; y: float^10 when ok) let (ok, y) = m(x); tel"
    write(tmp_path, {"p.lus": f'include "lib/m.lus"; {main}'})
    converter.convert(tmp_path / "p.lus").save(tmp_path / "out")
    assert (tmp_path / "out/p.m.ranges").exists()


EXTERN = "extern function e(x: int) returns (y: int);"


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({}, "p.lus:1:9: cannot read a.lus: No such file"),
        ({"a.lus/x": ""}, "a.lus is no regular file"),
        ({"a.lus": 'include "p.lus";'}, "a.lus:1:9: the includes form a cycle: p.lus includes a.lus includes p.lus"),
        ({"a.lus": 'include "../audio";'}, "the standard library has no .*Give one of audio"),
        ({"a.lus": "\n" + adding("f", "1.0")}, "^a.lus:2:.*type error"),
        ({"a.lus": adding("f", "main(x)")}, "^a.lus:1:.*there is no node or function main"),
        ({"a.lus": adding("f", 1), "b.lus": adding("f", 2)}, "^p.lus:1:.*f is ambiguous.*a.lus:1:6 and b.lus:1:6"),
        ({"a.lus": EXTERN, "b.lus": EXTERN}, "e is already declared at a.lus:1:17"),
        ({"a.lus": 'include "0.lus";'} | {f"{i}.lus": f'include "{i + 1}.lus";' for i in range(20)}, "16 levels"),
    ],
)
def test_a_wrong_include_is_refused(tmp_path, files, message):
    write(tmp_path, {"b.lus": ""} | files)
    assert re.search(message, refusal(tmp_path, f'include "a.lus"; include "b.lus"; {MAIN}'))


def test_an_included_node_is_not_the_main_one(tmp_path):
    write(tmp_path, {"a.lus": adding("f", 1)})
    assert "the file has no node" in refusal(tmp_path, 'include "a.lus";')


@pytest.mark.parametrize(("body", "node", "count"), [("x", None, 1), ("x", "g", 0), ("f(x)", None, 0)])
def test_an_unused_generic_node_in_last_place_gets_a_warning(tmp_path, body, node, count):
    generic = "node f(x: int; const k: int = 3) returns (y: int) let y = x * k; tel"
    (tmp_path / "p.lus").write_text(f"node g(x: int) returns (y: int) let y = {body}; tel {generic}")
    warnings = converter.convert(tmp_path / "p.lus", node=node).warnings
    assert sum("The main node is g" in text for text in warnings) == len(warnings) == count
