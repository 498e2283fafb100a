"""A file cannot reach outside itself or its folder, and a small file cannot ask for much memory or time."""

import io
import json
import shutil
import tracemalloc
import zipfile
from pathlib import Path

import h5py
import numpy as np
import onnx
import pytest

import frontends
from midlevel_tosa import limits
from midlevel_tosa.errors import Refusal
from tests.frontends.onnx_support import parse
from tests.frontends.tflite_support import Net, Options, load

DATA = Path(__file__).parents[1] / "data"
ARCHIVE, H5 = DATA / "keras3_gru_stateful.keras", DATA / "keras2_bilstm.h5"
EXTERNAL = DATA / "dynamo_lstm_external_data.onnx"


def refused(source, message, read=frontends.load):
    tracemalloc.start()
    try:
        with pytest.raises(Refusal, match=message):
            read(source)
        assert tracemalloc.get_traced_memory()[1] < 32 << 20
    finally:
        tracemalloc.stop()


def members():
    with zipfile.ZipFile(ARCHIVE) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def archive_with(folder, changes, compression=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(folder / "m.keras", "w", compression) as archive:
        for name, content in (members() | changes).items():
            archive.writestr(name, content)
    return folder / "m.keras"


def with_weights(folder, suffix, replace):
    """A model whose first weights are written again by `replace`."""
    stream = io.BytesIO(H5.read_bytes() if suffix == "h5" else members()["model.weights.h5"])
    with h5py.File(stream, "r+") as file:
        name = file.visititems(lambda name, item: name if isinstance(item, h5py.Dataset) else None)
        array = file[name][()]
        del file[name]
        replace(file, name, array)
    if suffix == "keras":
        return archive_with(folder, {"model.weights.h5": stream.getvalue()})
    (folder / "m.h5").write_bytes(stream.getvalue())
    return folder / "m.h5"


@pytest.mark.parametrize("suffix", ["h5", "keras"])
@pytest.mark.parametrize("way", ["link", "storage", "virtual"])
def test_hdf5_weights_stay_in_the_file(tmp_path, suffix, way):
    other = str(tmp_path / "other")

    def replace(file, name, array):
        if way == "storage":
            array.tofile(other)
            file.create_dataset(name, array.shape, array.dtype, external=[(other, 0, array.nbytes)])
            return
        with h5py.File(other, "w") as target:
            target["w"] = array
        if way == "link":
            file[name] = h5py.ExternalLink(other, "w")
        else:
            layout = h5py.VirtualLayout(array.shape, array.dtype)
            layout[...] = h5py.VirtualSource(other, "w", array.shape)
            file.create_virtual_dataset(name, layout)

    refused(with_weights(tmp_path, suffix, replace), "outside the file")


@pytest.mark.parametrize("suffix", ["h5", "keras"])
def test_hdf5_weights_may_be_compressed_but_not_without_end(tmp_path, suffix):
    def stored(**how):
        return with_weights(tmp_path, suffix, lambda file, name, x: file.create_dataset(name, **({"data": x} | how)))

    assert frontends.load(stored(compression="gzip")).outputs
    refused(stored(data=None, shape=(1 << 15, 1 << 14), dtype="f4"), f"limit of {limits.MAX_UNPACKED_BYTES} bytes")
    refused(stored(data=None, shape=(4, 4), dtype="f4"), "never written")


@pytest.mark.parametrize("name", ["../x", "/x", "assets/../../x", "..\\x", "C:x"])
def test_members_stay_in_the_archive(tmp_path, name):
    refused(archive_with(tmp_path, {name: b""}), "outside the archive")


@pytest.mark.parametrize(
    ("name", "limit"), [("model.weights.h5", limits.MAX_UNPACKED_BYTES), ("config.json", limits.MAX_DESCRIPTION_BYTES)]
)
def test_a_members_size_is_checked_before_it_is_unpacked(tmp_path, name, limit):
    with zipfile.ZipFile(archive_with(tmp_path, {}), "a") as archive:
        archive.getinfo(name).file_size = limit + 1
        archive.writestr("assets/x", "")
    refused(tmp_path / "m.keras", f"limit of {limit} bytes")


def test_a_member_that_understates_its_size_is_not_unpacked(tmp_path):
    with zipfile.ZipFile(archive_with(tmp_path, {"config.json": bytes(40 << 20)}), "a") as archive:
        archive.getinfo("config.json").file_size = 100
        archive.writestr("assets/x", "")
    refused(tmp_path / "m.keras", "damaged")
    refused(archive_with(tmp_path, {}, zipfile.ZIP_BZIP2), "neither stored nor deflated")


def test_keras_nesting(tmp_path):
    refused(archive_with(tmp_path, {"config.json": "[" * 100_000}), f"limit of {limits.MAX_DESCRIPTION_DEPTH} levels")
    model = json.loads(members()["config.json"])
    model["config"]["name"] = '\\"' + "[" * 200
    assert frontends.load(archive_with(tmp_path, {"config.json": json.dumps(model)})).outputs
    for _ in range(limits.MAX_NESTING):
        model = {"class_name": "Sequential", "config": {"layers": [model]}}
    refused(archive_with(tmp_path, {"config.json": json.dumps(model)}), f"limit of {limits.MAX_NESTING} levels")


def external_model(folder, **entries):
    model = onnx.load(EXTERNAL, load_external_data=False)
    for entry in (entry for tensor in model.graph.initializer for entry in tensor.external_data):
        entry.value = str(entries.get(entry.key, entry.value))
    (folder / "m.onnx").write_bytes(model.SerializeToString())
    return folder / "m.onnx"


def test_external_weights_cannot_leave_by_a_link_or_a_full_path(tmp_path):
    weights, folder = shutil.copy(f"{EXTERNAL}.data", tmp_path), tmp_path / "inner"
    folder.mkdir()
    (folder / "link").symlink_to(weights)
    (folder / "cycle").symlink_to("cycle")
    refused(external_model(folder, location=weights), "outside the model's folder")
    refused(external_model(folder, location="link"), "outside the model's folder")
    refused(external_model(folder, location="cycle"), "weights file 'cycle'")


def test_external_weights_are_counted_before_any_is_read(tmp_path):
    with (tmp_path / "holes").open("wb") as file:
        file.truncate(limits.MAX_UNPACKED_BYTES)
    path = external_model(tmp_path, location="holes", offset=0, length=limits.MAX_UNPACKED_BYTES)
    refused(path, f"limit of {limits.MAX_UNPACKED_BYTES} bytes")


def test_tensor_sizes():
    huge = parse("g (float[65536, 65536] x) => (float[] y) { y = Identity(x) }")
    refused(huge, f"limit of {limits.MAX_ELEMENTS} elements")
    counted = parse("g (int64[1] x) => (int64[] y) { r = Range(a, b, c)\n y = Add(r, x) }", a=0, b=1 << 28, c=1)
    refused(counted, f"limit of {limits.MAX_GENERATED} elements")


@pytest.mark.parametrize(
    ("depth", "calls", "limit"),
    [(20, 1, f"{limits.MAX_NESTING} levels"), (12, 8, f"{limits.MAX_EXPANDED_LAYERS} layers")],
)
def test_onnx_functions_are_measured_before_they_are_inlined(depth, calls, limit):
    text = "g (float[1] x) => (float[1] y) { y = local.f0(x) }"
    for level in range(depth):
        callee = f"local.f{level + 1}" if level + 1 < depth else "Neg"
        body = "\n".join(f"v{i + 1} = {callee}(v{i})" for i in range(calls))
        text += f'<domain: "local", opset_import: ["": 18, "local": 1]> f{level} (v0) => (v{calls}) {{ {body} }}'
    refused(parse(text), f"limit of {limit}")


def test_unrolling():
    net, count = Net(), 1 << 24
    net.output(net.op("UNPACK", net.input(np.zeros(count, np.float32)), options=Options("Unpack", num=count)))
    refused(net.content(), f"limit of {limits.MAX_UNROLLED} steps", load)
