"""Reads `.keras` archives and `.h5` files into a tree of layers with their weights. It runs none of their code."""

import io
import re
import zipfile
import zlib
from collections import Counter
from pathlib import Path
from typing import Any

import h5py

from frontends.keras import provenance
from frontends.keras.containers import array_of, check_archive, check_h5, member, parse_json
from frontends.keras.isolation import isolated
from frontends.keras.layer import DAMAGED, Layer
from frontends.keras.provenance import ACTIVATIONS, MODELS, Origin, Release
from midlevel_tosa import limits
from midlevel_tosa.errors import Refusal
from midlevel_tosa.ir import Array

_WHOLE_MODEL = "Build the model in Keras, load the weights, and save it whole with `model.save('model.keras')`."
_CELLS = ("SimpleRNN", "GRU", "LSTM", "ConvLSTM1D", "ConvLSTM2D")
_HEADS = ("MultiHeadAttention", "GroupedQueryAttention", "GroupQueryAttention")


def read(path: Path) -> Layer:
    return isolated(lambda: _read(path), limits.reading_seconds(path.stat().st_size))


def _read(path: Path) -> Layer:
    try:
        with path.open("rb") as file:
            is_archive = file.read(2) == b"PK"
        return _read_archive(path) if is_archive else _read_h5(path)
    except (OSError, EOFError, zipfile.BadZipFile, zlib.error, RuntimeError, MemoryError) as error:
        raise Refusal(f"the file is damaged or cut short ({error})", DAMAGED) from None
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError) as error:
        raise Refusal(f"the file is damaged, or is not a Keras model ({error!r})", DAMAGED) from None


def _text(item: Any) -> str:
    return item.decode() if isinstance(item, bytes) else str(item)


def release_of(version: Any) -> Release:
    return tuple(int(number) for number in _text(version).split(".")[:2])


def _parse_model(description: str, version: Any) -> Layer:
    release = release_of(version)
    if release[0] not in (2, 3):
        raise Refusal(f"files of Keras {_text(version)} are not supported", "Save the model with Keras 2 or 3.")
    return parse(parse_json(description, _untupled), release)


def _untupled(item: dict[str, Any]) -> Any:
    if item.get("class_name") == "__tuple__":
        return item["items"] if "items" in item else item["config"]["value"]
    return item


def parse(entry: dict[str, Any], release: Release, depth: int = 0, role: str = "") -> Layer:
    limits.check_nesting(depth)
    kind, config, origin = entry["class_name"], entry["config"], provenance.class_of(entry, release).origin
    if isinstance(config, list):  # the oldest form of a Sequential
        config = {"layers": config}
    layer = Layer(kind, entry.get("name") or config.get("name") or "", config, release, origin, role=role)
    layer.nodes = entry.get("inbound_nodes", [])
    if origin != Origin.USER:
        layer.is_operation = provenance.is_operation(entry, release)
        layer.children = [parse(item, release, depth + 1, key) for key, item in _inner_entries(kind, config)]
    return layer


def _inner_entries(kind: str, config: dict[str, Any]) -> list[tuple[str, dict[str, Any]]]:
    """The layers within a layer, each with the setting that holds it."""
    listed = "layers" if kind in MODELS else "cells"
    inner = [(listed, item) for item in config.get(listed, [])]
    for key in ("cell", "layer", "backward_layer", *ACTIVATIONS):
        if isinstance(item := config.get(key), dict) and item["class_name"] not in ("function", "__lambda__"):
            inner.append((key, item))
    if kind == "Bidirectional" and len(inner) == 1:
        forward = config["layer"]["config"]
        turned = {"go_backwards": not forward.get("go_backwards"), "name": f"backward_{forward['name']}"}
        inner.append(("backward_layer", config["layer"] | {"config": forward | turned}))
    return inner


def _read_archive(path: Path) -> Layer:
    with zipfile.ZipFile(path) as archive:
        names = archive.namelist()
        if "config.json" not in names:
            remedy = "Give a model saved by Keras, or export it as ONNX or TFLite."
            raise Refusal("the file is a ZIP archive, but not a Keras model: it has no config.json", remedy)
        if "model.weights.npz" in names:
            remedy = "Load it in Keras, and save it again with `model.save`, which stores them as HDF5."
            raise Refusal("the archive stores its weights in NumPy's format, which is not supported", remedy)
        if "model.weights.h5" not in names:
            raise Refusal("the archive has no model.weights.h5", DAMAGED)
        check_archive(archive)
        version = parse_json(_text(member(archive, "metadata.json")))["keras_version"]
        model = _parse_model(_text(member(archive, "config.json")), version)
        with h5py.File(io.BytesIO(member(archive, "model.weights.h5"))) as file:
            check_h5(file)
            unpacked = limits.Unpacked()
            groups: dict[str, list[Array]] = {}

            def note(name: str, item: Any) -> None:
                parts = [part.lstrip("_") for part in re.split(r"[/\\]", name)]
                if parts[-1] == "vars":
                    place = "".join(f"/{part}" for part in parts[:-1]).replace(
                        "layer_checkpoint_dependencies", "layers"
                    )
                    groups[place] = [
                        array_of(item[key], unpacked) for key in sorted(item, key=lambda key: (len(key), key))
                    ]

            file.visititems(note)
    _attach(model, "", groups, {})
    return model


def _snake_case(name: str) -> str:
    words = re.sub(r"(.)([A-Z][a-z]+)", r"\1_\2", re.sub(r"\W+", "", name))
    return re.sub(r"([a-z])([A-Z])", r"\1_\2", words).lower()


def _places(layer: Layer) -> list[str]:
    """Where an archive keeps each child: under an attribute's name, or numbered by class within a list."""
    if layer.kind == "Bidirectional":
        return ["forward_layer", "backward_layer"]
    if layer.kind not in (*MODELS, "StackedRNNCells"):
        return [child.role for child in layer.children]
    places, seen = [], Counter[str]()
    for child in layer.children:
        name = "operation" if child.is_operation else _snake_case(child.kind.replace("GroupQuery", "GroupedQuery"))
        places.append(f"{'layers' if layer.kind in MODELS else 'cells'}/{name}{f'_{seen[name]}' if seen[name] else ''}")
        seen[name] += 1
    return places


def _attach(layer: Layer, place: str, groups: dict[str, list[Array]], seen: dict[str, Layer]) -> None:
    """A layer that several models share is stored only where it first appears."""
    first = seen.get(layer.name)
    if place not in groups and first and first.kind == layer.kind:
        layer.weights, layer.children = first.weights, first.children
        return
    seen[layer.name] = layer
    parts = [""]
    if layer.kind in _CELLS:
        parts = ["/cell"]
    elif layer.kind in _HEADS:
        parts = [f"/{name}_dense" for name in ("query", "key", "gate", "value", "output")]
    layer.weights = [array for part in parts for array in groups.get(place + part, [])]
    if layer.kind == "SpectralNormalization":
        layer.weights = layer.weights[-1:]  # it stores the wrapped layer's kernel a second time
    for child, name in zip(layer.children, _places(layer), strict=True):
        is_in_cell = layer.kind in _CELLS and f"{place}/{name}" not in groups
        _attach(child, f"{place}{'/cell' * is_in_cell}/{name}", groups, seen)


def _read_h5(path: Path) -> Layer:
    with h5py.File(path) as file:
        check_h5(file)
        unpacked = limits.Unpacked()
        if "model_config" not in file.attrs:
            if "layer_names" in file.attrs or "layers" in file or "vars" in file:
                raise Refusal("this is a weights-only file: it has weights but no architecture", _WHOLE_MODEL)
            raise Refusal("the file is HDF5, but not a Keras model: it has no architecture", _WHOLE_MODEL)
        stored = file["model_weights"]
        version = file.attrs.get("keras_version", stored.attrs.get("keras_version", "2"))
        model = _parse_model(_text(file.attrs["model_config"]), version)
        for layer in model.children:
            if layer.name in stored:
                group = stored[layer.name]
                chunks = sorted(
                    (key for key in group.attrs if key.startswith("weight_names")), key=lambda k: (len(k), k)
                )
                _share_out(
                    layer, [array_of(group[_text(name)], unpacked) for key in chunks for name in group.attrs[key]]
                )
    return model


def _counts(layer: Layer) -> tuple[int, int]:
    """How many weights of its own a layer has: those that it learns, and the others."""
    kind, setting = layer.kind, layer.config.get
    bias = int(setting("use_bias", True))
    if kind.startswith("Separable") or kind.removesuffix("Cell") in _CELLS:
        return 2 + bias, 0
    if kind == "Dense" or kind.startswith(("Conv", "Depthwise")):
        return 1 + bias, 0
    if kind in _HEADS:
        return (4 + bool(setting("use_gate"))) * (1 + bias), 0
    affine = int(setting("scale", True) is True) + int(setting("center", True) is True)
    return {
        "BatchNormalization": (affine, 5 if setting("renorm") else 2),
        "LayerNormalization": (1 if setting("rms_scaling") else affine, 0),
        "GroupNormalization": (affine, 0),
        "Normalization": (0, 3 if setting("mean") is None else 0),
        "SpectralNormalization": (0, 1),
        "EinsumDense": (1 + bool(setting("bias_axes")), 0),
        "Attention": (bool(setting("use_scale")) + (setting("score_mode") == "concat"), 0),
        "AdditiveAttention": (int(setting("use_scale", True)), 0),
        **dict.fromkeys(("Embedding", "PReLU", "RMSNormalization"), (1, 0)),
    }.get(kind, (0, 0))


def _owners(layer: Layer, frozen: bool = False) -> tuple[list[Layer], list[Layer]]:
    """The layer that each trainable weight belongs to, and likewise for the rest."""
    frozen = frozen or not layer.config.get("trainable", True)
    learnt, rest = _counts(layer)
    first, second = ([], [layer] * (learnt + rest)) if frozen else ([layer] * learnt, [layer] * rest)
    for child in layer.children:
        # Keras 2 orders a frozen model's weights by its layers' own flags.
        more, others = _owners(child, frozen and layer.version == 3)
        first += more
        second += others
    return ([], first + second) if frozen else (first, second)


def _share_out(layer: Layer, arrays: list[Array]) -> None:
    """An `.h5` file has one list for a layer and all within it: trainable weights first."""
    first, second = _owners(layer)
    if not layer.children or len(first + second) != len(arrays):
        layer.weights = arrays  # a lowering refuses weights that it does not expect
        return
    for owner, array in zip(first + second, arrays, strict=True):
        owner.weights.append(array)
