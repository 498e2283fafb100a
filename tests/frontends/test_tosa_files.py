"""Reads TOSA files. Every release must open the two stored ones; Arm's tosa-translate wrote the flatbuffer."""

import random
import re
from pathlib import Path

import flatbuffers
import numpy as np
import pytest

import converter
import frontends
from midlevel_tosa import interpreter
from midlevel_tosa.errors import Refusal
from midlevel_tosa.ops import custom
from tests.frontends.mutations import any_bytes

TEXT = Path(__file__).parents[1] / "data" / "tosa_accumulator.mlir"
FILES = [TEXT, TEXT.with_suffix(".tosa")]
F3 = "tensor<3xf32>"


@pytest.fixture
def written(tmp_path):
    def write(content):
        (path := tmp_path / "model").write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


def function(body, argument=F3, result=F3, before="", after=""):
    head = f"module {{ {before}\n func.func @main(%x: {argument}) -> {result}"
    return f"{head} {{\n{body}\nreturn %y : {result} }} }}{after}"


def constant(values, type):
    return f"%y = tosa.const values({values} : {type}) : () -> {type}"


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.suffix)
def test_a_stored_file_keeps_its_variable_until_reset(path):
    model = converter.convert(path).load()
    assert [x.port.name for x in model.inputs] == (["x", "q"] if path == TEXT else ["TosaInput_0", "TosaInput_1"])
    x, q = np.float32([2, 1, 0.5]), np.int8([-128, 10])
    for _ in range(2):
        assert [y.tolist() for y in model.step(x, q)] == [[3, -1.5, 0.75], [-29, 40]]
        assert model.step(x, q)[0].tolist() == [2.5, -0.25, 0.625]
        model.reset()


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.suffix)
def test_a_damaged_file_is_imported_or_refused(path, written):
    content, refused = path.read_bytes(), 0
    words = [word.span() for word in re.finditer(rb"[%\w]+", content)]
    for seed in range(200):
        rng = random.Random(seed)
        (start, end), other = rng.choice(words), slice(*rng.choice(words))
        swapped = content[:start] + content[other] + content[end:]
        try:
            frontends.load(written(swapped if seed % 2 and path == TEXT else any_bytes(rng, content)))
        except Refusal:
            refused += 1
    assert refused > 100


@pytest.mark.parametrize(
    ("values", "type", "expected"),
    [
        ("dense<[[1, 255], [-3, 4]]>", "tensor<2x2xi8>", [[1, -1], [-3, 4]]),
        ('dense<"0xFEFFFFFFFFFF000000000001">', "tensor<2xi48>", [-2, 1 << 40]),
        ('dense<"0x0501">', "tensor<9xi1>", [1, 0, 1, 0, 0, 0, 0, 0, 1]),
        ('dense<"0x010001">', "tensor<3xi1>", [1, 0, 1]),
        ("dense<0xFF800000>", "tensor<2xf32>", [-np.inf] * 2),
        ("dense_resource<blob>", "tensor<2xi16>", [1, -2]),
    ],
)
def test_each_spelling_of_a_constant(values, type, expected, written):
    blobs = '{-# dialect_resources: { builtin: { blob: "0x040000000100FEFF" } } #-}'
    model = frontends.load(written(function(constant(values, type), result=type, after=blobs)))
    assert model.graph.results[0].constant.tolist() == expected


def test_branches_use_outer_values_and_write_variables(written):
    body = f"""%y = tosa.cond_if %x : tensor<i1> -> {F3} {{
        %0 = tosa.variable_read @v : {F3}
        %1 = tosa.add %0, %one : ({F3}, {F3}) -> {F3}
        tosa.variable_write @v, %1 : {F3}
        tosa.yield %1 : {F3}
    }} else {{
        tosa.yield %one : {F3}
    }}"""
    one = constant("dense<[1.0, 2.0, 3.0]>", F3).replace("%y", "%one")
    path = written(function(f"{one}\n{body}", "tensor<i1>", before=f"tosa.variable @v : {F3}"))
    model = converter.convert(path).load()
    assert [model.step(np.bool_(flag))[0][2] for flag in (1, 1, 0, 1)] == [3, 6, 3, 9]


def test_a_free_axis_streams(written):
    image, pooled = "tensor<1x?x1x1xf32>", "kernel = array<i64: 2, 1>, pad = array<i64: 1, 0, 0, 0>"
    body = f"%y = tosa.max_pool2d %x {{{pooled}, stride = array<i64: 1, 1>}} : ({image}) -> {image}"
    model = converter.convert(written(function(body, image, image)), streaming=True).load()
    assert [model.step(np.full((1, 1, 1, 1), x, np.float32))[0].item() for x in (-1, 5, 2, 1)] == [-1, 5, 5, 2]


def test_custom_calls_the_function_that_it_names(written):
    attrs = r'operator_name = "scale", domain_name = "mine", implementation_attrs = "\03"'
    model = frontends.load(written(function(f"%y = tosa.custom %x {{{attrs}}} : ({F3}) -> {F3}")))
    with custom.defined({"scale": lambda x, attributes: x * attributes[0]}):
        assert interpreter.run(model.graph, [np.float32([1, 2, 3])])[0].tolist() == [3, 6, 9]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (function("", "tensor<3xf16>"), "element type f16"),
        (function("", "tensor<3xui8>"), "signless"),
        (function("", "tensor<*xf32>"), "tosa-infer-shapes"),
        (function(f"%y = tosa.argmin %x : ({F3}) -> {F3}"), "tosa.argmin is not part of TOSA 1.0"),
        (function(f"%y = tosa.abs %x {{fast = true}} : ({F3}) -> {F3}"), "no attribute fast"),
        (function(f"%y = tosa.abs %x : ({F3}) -> tensor<4xf32>"), r"'%y' \(ABS\).*declared as tensor<4xf32>"),
        (function(f"%y = tosa.variable_read @v : {F3}"), "'v' is not declared"),
        (
            function("%y = tosa.table %x, %x : (tensor<256xi8>) -> tensor<256xi8>", "tensor<256xi8>"),
            "dynamic extension",
        ),
        (function("%y = tosa.abs 1 : i32"), "line 3 .*--mlir-print-op-generic"),
        (function(constant("dense<0.0>", "tensor<99999x99999xf32>")), "limit of 536870912 elements"),
        (function(constant("dense<0.0>", "tensor<5000x5000xf32>")), "limit of 16777216 elements"),
        (function(constant("dense<300>", "tensor<2xi8>")), "does not fit"),
        ("module {" * 500, "limit of 128 levels"),
        (b"ML\xefR\x0d\0\0\0\0", "MLIR bytecode"),
        (b"\x10\0\0\0TOSA", "damaged"),
    ],
    ids=lambda item: str(item)[-20:],
)
def test_a_refusal_names_its_cause(text, message, written):
    with pytest.raises(Refusal, match=message):
        frontends.load(written(text))


BEFORE = "version of TOSA before 1.0"
IMAGE = "tensor<1x3x3xf32>"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (TEXT.with_name("tosa_before_1_0.mlir").read_text(), f"{BEFORE}.*tosa.variable.read"),
        (function(f'%y = "tosa.const"() <{{value = dense<1.0> : {F3}}}> : () -> {F3}'), f"{BEFORE}.*attribute value"),
        (function(f"%y = tosa.reshape %x {{new_shape = array<i64: 3>}} : ({F3}) -> {F3}"), f"{BEFORE}.*new_shape"),
        (function(f"%y = tosa.clamp %x {{max_fp = 1.0 : f32, min_fp = 0.0 : f32}} : ({F3}) -> {F3}"), BEFORE),
        (function(f"%y = tosa.matmul %x, %x : ({IMAGE}, {IMAGE}) -> {IMAGE}", IMAGE, IMAGE), f"{BEFORE}.*2 operands"),
        (function(f"%y = stablehlo.add %x, %x : {F3}"), r"other MLIR dialects than TOSA \(stablehlo\)"),
        (function(f"%0 = tensor.empty() : {F3}\n%y = linalg.abs ins(%x : {F3}) outs(%0 : {F3})"), "tensor, linalg"),
        (function(f'%y = "tfl.abs"(%x) : ({F3}) -> {F3}'), "such as tfl.abs"),
        ("util.func public @main() {\n  util.return\n}", r"dialects than TOSA \(util\)"),
        (function(constant("sparse<[[0]], [1.0]>", F3)), "sparse constants"),
        (function(f"%y = call @other(%x) : ({F3}) -> {F3}"), "--inline"),
        ('ir_version: 10\nproducer_name: "x"', "ONNX model as text"),
    ],
    ids=lambda item: item[-20:],
)
def test_a_sound_file_is_not_called_damaged(text, message, written):
    with pytest.raises(Refusal, match=message) as caught:
        frontends.load(written(text))
    assert "damaged" not in caught.value.problem


@pytest.mark.parametrize(
    ("numbers", "message"), [((0, 80), f"{BEFORE}.* 0.80"), ((), f"{BEFORE}.* 0.x"), ((2, 0), "version 2.0")]
)
def test_a_flatbuffer_of_another_version(numbers, message, written):
    builder = flatbuffers.Builder()
    builder.StartObject(4)
    for field, number in enumerate(numbers):
        builder.PrependInt32Slot(field, number, -1)
    version = builder.EndObject()
    builder.StartObject(2)
    builder.PrependUOffsetTRelativeSlot(0, version, 0)
    builder.Finish(builder.EndObject(), b"TOSA")
    with pytest.raises(Refusal, match=message):
        frontends.load(written(bytes(builder.Output())))


def test_check_says_how_to_get_its_reference(monkeypatch, tmp_path):
    monkeypatch.setenv("TOSA_TOOLS", str(tmp_path))
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(Refusal, match="TOSA_TOOLS"):
        converter.check(converter.convert(FILES[1], emit=["llvm"]))
