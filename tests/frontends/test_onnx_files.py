"""Real exports, and files that must be refused."""

import os
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest

import converter
import frontends
from converter.validation.references import reference_for
from frontends import dependencies
from frontends.onnx.node import OPERATORS
from frontends.options import ImportOptions
from midlevel_tosa import dims
from midlevel_tosa.errors import Refusal
from tests.frontends.onnx_support import Input, check, data, floats, ints, parse, single

each = pytest.mark.parametrize
DATA = Path(__file__).parents[1] / "data"
EXPORTS = [path for tool in ("dynamo", "keras", "torchscript") for path in sorted(DATA.glob(f"{tool}*.onnx"))]
EXTERNAL = DATA / "dynamo_lstm_external_data.onnx"


@each("path", EXPORTS, ids=lambda path: path.stem)
def test_exports_match_onnxruntime(path):
    arguments = frontends.load(path, ImportOptions(streaming=True)).graph.arguments
    check(path, {x.name: floats(*dims.resolve(x.shape, 23), seed=i) for i, x in enumerate(arguments)})


@each(
    ("content", "message"),
    [(None, "cannot read"), (b"", "empty"), (b"hello, world", "is text"), (b"\x08\x07", "damaged")],
)
def test_a_file_that_is_no_model(tmp_path, content, message):
    path = tmp_path / "bad.onnx"
    if content is not None:
        path.write_bytes(content)
    with pytest.raises(Refusal, match=f"bad.onnx: .*{message}"):
        frontends.load(path)


@each("name", ["keras3_simplernn", "torchscript_strided"])
def test_damage_never_escapes_as_another_error(tmp_path, name):
    source = onnx.load(DATA / f"{name}.onnx")
    content, rng, refused = source.SerializeToString(), np.random.default_rng(0), 0
    for _ in range(60):
        damaged = bytearray(content)
        damaged[rng.integers(len(content))] = rng.integers(256)
        (tmp_path / "m.onnx").write_bytes(damaged)
        try:
            frontends.load(tmp_path / "m.onnx", ImportOptions(streaming=True))
        except Refusal:
            refused += 1
    assert refused


def test_external_weights_must_be_there_and_whole(tmp_path):
    path = shutil.copy(EXTERNAL, tmp_path)
    with pytest.raises(Refusal, match=r"onnx\.data' is missing"):
        frontends.load(path)
    (tmp_path / f"{EXTERNAL.name}.data").write_bytes(b"1234")
    with pytest.raises(Refusal, match="too short"):
        frontends.load(path)
    with pytest.raises(Refusal, match="not loaded"):
        frontends.load(onnx.load(EXTERNAL, load_external_data=False))


def test_external_weights_stay_in_the_models_folder(tmp_path):
    shutil.copy(f"{EXTERNAL}.data", tmp_path / "weights")
    source = onnx.load(EXTERNAL, load_external_data=False)
    for entry in (entry for tensor in source.graph.initializer for entry in tensor.external_data):
        entry.value = "../weights" if entry.key == "location" else entry.value
    (tmp_path / "inner").mkdir()
    (tmp_path / "inner" / "m.onnx").write_bytes(source.SerializeToString())
    with pytest.raises(Refusal, match="outside the model's folder"):
        frontends.load(tmp_path / "inner" / "m.onnx")


def test_unsupported_operators_are_listed_together():
    source = parse("g (float[3, 3] x) => (float[] y) { a = Bernoulli(x)\n c = local.Custom(a)\n y = Unique(c) }")
    with pytest.raises(Refusal, match=r"Bernoulli .*local\.Custom .*Unique"):
        frontends.load(source)


def test_an_attribute_that_the_lowering_does_not_read_is_refused(monkeypatch):
    monkeypatch.setitem(OPERATORS, "Elu", lambda b, node: node[0])
    with pytest.raises(Refusal, match=r"the_layer.*alpha"):
        frontends.load(single("Elu", [data(3)], alpha=2.0)[0])


@each(
    ("kind", "operands", "attributes", "message"),
    [
        ("Relu", [data(3)], {"leak": 1.0}, "no attribute 'leak'"),
        ("Add", [data(3), data(4)], {}, "do not broadcast"),
        ("Add", [data(3)], {}, "cannot take 1 inputs"),
        ("Reshape", [data(6), Input(ints(2, 3))], {}, "--fix"),
        ("Gather", [data(3), ints(3)], {}, "outside"),
        ("Cast", [data(3)], {"to": onnx.TensorProto.DOUBLE}, "double"),
        ("Dropout", [data(3), np.float32(0.5), np.True_], {}, "training"),
        ("Dropout", [data(3)], {"opset": 10, "outputs": 2}, "output 'out1'"),
        ("NonZero", [data(3)], {}, "depends on the data"),
        ("Conv", [data(1, 1, 3, 3, 3, 3), floats(1, 1, 2, 2, 2, 2)], {}, "4 axes"),
        ("Conv", [data(1, 1, 9, time=2), floats(1, 1, 3)], {"strides": [2], "auto_pad": "SAME_UPPER"}, "SAME"),
        ("Resize", [Input(ints(1, 4)), None, np.float32([2])], {"mode": "linear"}, "linear"),
    ],
)
def test_a_refusal_names_the_layer(kind, operands, attributes, message):
    with pytest.raises(Refusal, match=f"the_layer.*{message}"):
        frontends.load(single(kind, operands, **attributes)[0], ImportOptions(streaming=True))


def hub_cache(root, folder="snapshots/main", weights="blobs/bb"):
    (root / folder).mkdir(parents=True)
    for source, blob in ((EXTERNAL, "blobs/aa"), (Path(f"{EXTERNAL}.data"), weights)):
        (root / blob).parent.mkdir(exist_ok=True)
        shutil.copyfile(source, root / blob)
        (root / folder / source.name).symlink_to(os.path.relpath(root / blob, root / folder))
    return root / folder / EXTERNAL.name


@each("folder", ["snapshots/main", "snapshots/main/onnx"])
def test_a_model_in_a_hubs_cache(tmp_path, folder):
    path = hub_cache(tmp_path, folder)
    with dependencies.recording() as files:
        frontends.load(path)
    assert Path(f"{path}.data") in files
    conversion = converter.convert(path, emit=["llvm"])
    assert converter.check(conversion).passed
    feed = {x.name: floats(*x.shape) for x in conversion.compiled.model.graph.arguments}
    assert reference_for(conversion, fastest=True).time(feed, 0.001) > 0


def test_a_linked_model_does_not_let_its_weights_lead_anywhere_else(tmp_path):
    with pytest.raises(Refusal, match="outside the model's folder"):
        frontends.load(hub_cache(tmp_path, weights="elsewhere/bb"))
    path, source = hub_cache(tmp_path / "second"), onnx.load(EXTERNAL, load_external_data=False)
    for entry in (entry for tensor in source.graph.initializer for entry in tensor.external_data):
        entry.value = "../../blobs/bb" if entry.key == "location" else entry.value
    path.write_bytes(source.SerializeToString())
    with pytest.raises(Refusal, match="outside the model's folder"):
        frontends.load(path)


def test_newer_versions_are_named(tmp_path):
    source, newest = single("Relu", [data(3)], opset=17)[0], onnx.defs.onnx_opset_version()
    source.ir_version = onnx.IR_VERSION + 1
    (warning,) = frontends.load(source).warnings
    assert "IR version" in warning
    assert converter.check(converter.convert(source, emit=["llvm"])).passed
    source.opset_import[0].version = newest + 1
    with pytest.raises(Refusal, match=f"newer than the installed onnx.* to {newest}"):
        frontends.load(source)
    source.opset_import[0].version = newest
    assert frontends.load(source).outputs
