"""What `--emit lus` prints is read back exactly, and damaged text is refused with its position."""

import json
import random
import re
from pathlib import Path

import numpy as np
import pytest

import converter
from converter.validation.checking import check
from midlevel_tosa.errors import Refusal
from midlevel_tosa.ir import F32, TensorType
from reactive.embedding import embed
from reactive.lus import NodeBuilder, Program
from reactive.lus.interpreter import ProgramInterpreter
from reactive.lus.printer import to_text
from reactive.lus.reading import parse
from reactive.machine.lowering import to_machine
from tests.converter.untraced import untraced
from tests.reactive.paced import MASKED, random_program

DATA = Path(__file__).parents[1] / "data"
STORED = DATA / "format1.lus"  # users keep such files: never write this one again


def written(conversion, folder):
    path = folder / "printed.lus"
    path.write_bytes(conversion.files()["m.lus"])
    return path


@pytest.mark.parametrize(
    ("file", "options"),
    [
        ("keras2_lstm_seq_int8.tflite", {"streaming": True}),
        ("torchscript_lookahead.onnx", {"streaming": True, "frames_per_step": 2}),
        ("keras3_bilstm.onnx", {}),
    ],
)
def test_a_printed_model_gives_the_same_files(file, options, tmp_path):
    common = {"name": "m", "emit": ["c", "lus"], "target": "cortex-m4"}
    model = converter.convert(DATA / file, **common, **options)
    unwarned = json.dumps(model.manifest | {"warnings": []}, indent=2) + "\n"  # the text leaves nothing to guess
    expected = model.files() | {"m.json": unwarned.encode()}
    assert untraced(converter.convert(written(model, tmp_path), **common).files()) == untraced(expected)


def test_a_printed_program_gives_the_same_files(tmp_path):
    (tmp_path / "p.lus").write_text(
        """
        extern function probe(x: float^3) returns (y: float);
        node count(x: int) returns (n: int) let n = x + (0 fby n); tel
        node main(x: float^3; c: bool) returns (y: float; n: int)
        let y = probe(x) + sum(window(x, 2)); n = reset count(1 when (01)) every c; tel
        """
    )
    common = {"name": "m", "emit": ["c", "lus"], "target": "generic"}
    program = converter.convert(tmp_path / "p.lus", **common)
    assert untraced(converter.convert(written(program, tmp_path), **common).files()) == untraced(program.files())


def test_check_takes_a_printed_model_with_a_flush(tmp_path):
    model = converter.convert(DATA / "torchscript_lookahead.onnx", name="m", emit="lus", streaming=True)
    assert model.compiled.machine.pacing.flushes
    assert check(converter.convert(written(model, tmp_path), emit="obj", target="generic"), frames=12).passed


@pytest.mark.parametrize("seed", [*range(9), *MASKED])
def test_random_programs_keep_their_ports_and_their_traces(seed):
    program, steps = random_program(seed)
    read = parse(to_text(program))
    assert (read.inputs, read.outputs, read.pacing) == (program.inputs, program.outputs, program.pacing)
    before, after = ProgramInterpreter(program), ProgramInterpreter(read)
    np.testing.assert_equal([after.step(x) for x in steps], [before.step(x) for x in steps])
    np.testing.assert_equal(after.flush(), before.flush())
    text = to_text(Program.of(embed(program, "main")))
    assert to_text(parse(text)) == text


@pytest.mark.parametrize(
    "bits",
    [
        [0, 0x80000000],
        [0x80000000] * 9,
        [0x7FC00001],
        [0xFFC00000],
        [0x7F800000, 0xFF800000, 1, 0x7F7FFFFF, 0x15AE43FD],
    ],
)
def test_every_float_keeps_its_bits(bits):
    b, array = NodeBuilder(), np.array(bits, np.uint32).view(F32)
    b.argument(TensorType(F32, ()), "x")
    (result,) = parse(to_text(Program.of(b.node("main", [b.const(array)])))).main.graph.results
    assert result.constant.view(np.uint32).tolist() == bits


def test_a_stored_file_keeps_its_meaning():
    model = converter.convert(STORED, target="generic")
    assert [model.manifest["inputs"][0][key] for key in ("name", "scale", "zero_point")] == ["x", 0.5, -3]
    weights, total, loaded = np.arange(9, dtype=np.float32).reshape(3, 3) / 8, 0, model.load()
    for tick, x in enumerate(np.arange(24, dtype=np.int8).reshape(8, 1, 3) - 9):
        total = np.minimum(x @ weights.T + [1, -0.5, 2], 20) + total * (tick % 4 > 0)
        (y,) = loaded.step(x)
        np.testing.assert_equal(y, total if tick % 2 else None)


@pytest.mark.parametrize(
    ("old", "new", "problem"),
    [
        ("format = 1", "format = 2", "has format 2"),
        ("tosa.clamp", "tosa.clump", "no operator tosa.clump"),
        ("max = 20.0", "max = 20.0, most = 1", "no attribute most"),
        (", max = 20.0", "", "max is missing"),
        ("max = 20.0", 'max = "20"', "malformed"),
        ("ext.linear %real", "ext.linear %unreal", "%unreal is not defined"),
        ("{dtype = f32}", "{dtype = i32}", "not the types that are written"),
        ("@total(%y)", "@totals(%y)", "no node @totals"),
        ("@total(%y)", "@main(%y)", "instance of itself"),
        ("= crc32 ", "= crc32 1", "checksum"),
        ("#w0}", "#w1}", "there is no #w1"),
        ("(01)", "(02)", "no periodic clock"),
        ("dense<0.0>", "dense<true>", "true is no f32"),
        ("zero_point = -3, type = tensor<1x3xi8>", "zero_point = -3, type = tensor<1x4xi8>", "does not fit"),
        ("drains = false", "drains = true", "2 results"),
        ("period = 2", "period = -2", "period cannot"),
        ("tosa.add %x, %before", "tosa.add %x, %sum", "causality cycle"),
        ("lus.yield %sum", "lus.yield ; %sum", "not expected"),
    ],
)
def test_damage_is_refused_on_its_line(old, new, problem):
    text = STORED.read_text()
    line = text[: text.index(old)].count("\n") + 1
    with pytest.raises(Refusal, match=rf"^m\.lus:{line}:\d+: .*{re.escape(problem)}"):
        parse(text.replace(old, new), "m.lus")


def test_a_file_that_is_cut_short_is_refused():
    text = STORED.read_text().rstrip()
    for length in range(0, len(text), 37):
        with pytest.raises(Refusal, match=r"^m\.lus:\d+:\d+: "):
            parse(text[:length], "m.lus")


def test_fuzzed_text_is_refused_or_compiles():
    rng, refused = random.Random(0), 0
    texts = [STORED.read_text(), to_text(random_program(2)[0])]
    for trial in range(300):
        words = re.findall(r"[\w.%#@-]+|\s+|.", texts[trial % 6 == 0])
        words[rng.randrange(len(words))] = rng.choice([*rng.sample(words, 4), "", "-1", "0", "none", "[]", "1e99"])
        try:
            to_machine(parse("".join(words), "m.lus"))
        except Refusal as refusal:
            assert re.match(r"m\.lus:\d+:\d+: ", str(refusal))
            refused += 1
    assert refused > 150
