"""Loads a Keras file so that Keras builds the model that was saved.

Left alone, Keras gives a name to the built-in or to the custom object by rules that change with the format and the
release. So it loads a copy whose description leaves it no choice, and has float32 for every 16-bit policy.
"""

import importlib
import json
import os
import re
import shutil
import tempfile
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from frontends.keras import activations, provenance
from frontends.keras.custom_objects import redefined, supplied
from frontends.keras.files import release_of
from frontends.keras.layer import LAYERS, SUPPLY
from frontends.keras.precision import HALVES, policy_name
from frontends.keras.provenance import ACTIVATIONS, Origin, Release, Symbol
from frontends.options import ImportOptions
from frontends.third_party import optional, refusing_failures
from midlevel_tosa.errors import Refusal

_STORED_CODE = re.compile(r'"class_name": "(Lambda|__lambda__)"')
_ALLOW = "If you trust the file, pass --allow-code, which runs that code in TensorFlow."


@dataclass(frozen=True)
class Loaded:
    model: Any
    policies: set[str]
    """The 16-bit policies and types that the file has, and the model no longer."""


def require_permission(path: Path, options: ImportOptions, reason: Refusal) -> None:
    if not options.allow_code and not options.custom_objects:
        remedy = _ALLOW if _stores_code(_header(path)[1]) else reason.remedy
        raise Refusal(reason.problem, f"{remedy} This needs the tensorflow extra.", reason.location)


def load_keras(path: Path, options: ImportOptions) -> Loaded:
    release, description = _header(path)
    # Keras's safe mode does not cover every version and format.
    if _stores_code(description) and not options.allow_code:
        raise Refusal("the file holds Python code, such as a Lambda layer", _ALLOW)
    package = "keras" if release[0] == 3 else "tf_keras"
    keras = optional(package, "tensorflow", f"running a Keras {release[0]} file")
    names = _Names(package, release, supplied(options, package))
    remedy = "Name the Python file or module that defines the custom layers with --custom-objects, if there are any."
    with refusing_failures(f"{package} cannot load the file", remedy), tempfile.TemporaryDirectory() as folder:
        policies = _widen(description)
        names.bind(description)
        objects = (_newer_inputs(keras) if package == "tf_keras" else {}) | names.objects
        copy = os.fspath(_copy(path, Path(folder), json.dumps(description)))
        with keras.utils.custom_object_scope(objects):  # for the layers that copy another, as Bidirectional does
            model = keras.models.load_model(copy, objects, compile=False, safe_mode=not options.allow_code)
    if (3,) <= release < (3, 16):  # their recurrent layers pass a mask on, and later ones' do not
        for layer in model._flatten_layers():
            if isinstance(layer, keras.layers.RNN | keras.layers.Bidirectional | keras.layers.TimeDistributed):
                layer.supports_masking = True
    return Loaded(model, policies)


def _stores_code(description: Any) -> bool:
    return bool(_STORED_CODE.search(json.dumps(description)))


def _header(path: Path) -> tuple[Release, Any]:
    """The release of Keras that wrote the file, and the model's description."""
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            metadata = json.loads(archive.read("metadata.json")) if "metadata.json" in archive.namelist() else {}
            version, config = metadata.get("keras_version", "3"), archive.read("config.json")
    else:
        import h5py

        with h5py.File(path, "r") as file:
            version = file.attrs.get("keras_version", file["model_weights"].attrs.get("keras_version", "2"))
            config = file.attrs["model_config"]
    return release_of(version), json.loads(config)


def _copy(path: Path, folder: Path, description: str) -> Path:
    """The file with another description, and with the suffix that Keras goes by."""
    if not zipfile.is_zipfile(path):
        import h5py

        with h5py.File(shutil.copyfile(path, folder / "model.h5"), "r+") as file:
            file.attrs["model_config"] = description
        return folder / "model.h5"
    with zipfile.ZipFile(path) as source, zipfile.ZipFile(folder / "model.keras", "w") as copy:
        for name in dict.fromkeys(source.namelist()):
            copy.writestr(name, description if name == "config.json" else source.read(name))
    return folder / "model.keras"


def _widen(description: Any) -> set[str]:
    """Puts float32 for each 16-bit policy, cast and tensor. Gives their names."""
    found: set[str] = set()
    if isinstance(description, dict):
        setting = description.get("dtype")
        is_policy = isinstance(setting, str) or (isinstance(setting, dict) and "config" in setting)
        if is_policy and (policy := policy_name(setting)) in HALVES:
            description["dtype"], found = "float32", {policy}
        description = list(description.values())
    return found.union(*map(_widen, description)) if isinstance(description, list) else found


def _newer_inputs(keras: Any) -> dict[str, Any]:
    """Later versions of tf-keras write `optional` for each input, which earlier ones refuse even when it is false."""

    def make(optional: bool = False, **config: Any) -> Any:
        return keras.layers.InputLayer(**config, **({"optional": True} if optional else {}))

    return {"InputLayer": type("InputLayer", (), {"from_config": staticmethod(lambda config: make(**config))})}


class _Names:
    """Decides what each disputed name stands for, and replaces it by an alias that only that object has."""

    def __init__(self, package: str, release: Release, objects: dict[str, Any]) -> None:
        self._package, self._release, self._supplied = package, release, objects
        self._redefined = redefined(objects)
        self.objects = dict(objects)
        """What Keras is to be given."""

    def bind(self, description: Any) -> None:
        entries = list(provenance.entries(description))
        # If the user's class writes other settings, then a namesake with the built-in's settings is the built-in.
        claimed = self._redefined - {x["class_name"] for x in entries if provenance.lacks_settings(x, self._release)}
        for entry in entries:
            symbol = provenance.class_of(entry, self._release)
            is_operation = "inbound_nodes" in entry and provenance.is_operation(entry, self._release)
            if symbol.origin == Origin.USER or (symbol.origin == Origin.UNKNOWN and symbol.name in claimed):
                own = self._own(symbol, entry.get("registered_name"))
                self._bind_class(entry, own)
                if not _extends_a_built_in(own):  # its settings mean whatever it likes
                    continue
            elif symbol.name in self._redefined or (
                is_operation and (symbol.name in self._supplied or not symbol.module)
            ):
                self._bind_class(entry, self._built_in_class(symbol, is_operation))
            for key in ACTIVATIONS:
                function = provenance.function_of(entry["config"].get(key), self._release)
                if function and (alias := self._alias(self._function(function))):
                    as_object = {"class_name": "function", "config": alias, **_registered(alias)}
                    entry["config"][key] = as_object if self._package == "keras" else alias

    def _bind_class(self, entry: dict[str, Any], value: Any) -> None:
        if alias := self._alias(value):
            entry |= {"class_name": alias, **(_registered(alias) if "module" in entry else {})}

    def _alias(self, value: Any) -> str | None:
        if value is None:
            return None
        self.objects[alias := f"bound>{len(self.objects)}"] = value
        return alias

    def _own(self, symbol: Symbol, registered_name: str | None = None) -> Any:
        """None where Keras cannot mistake it for a built-in, and so finds it or fails by itself."""
        if symbol.name not in LAYERS.keys() | activations.FUNCTIONS.keys() and symbol.name not in self._supplied:
            return None
        for name in (registered_name, symbol.name):
            if name in self._redefined:
                return self._supplied[name]
        raise Refusal(f"the file's {symbol.name!r} is not Keras's, and nothing defines it", SUPPLY)

    def _built_in_class(self, symbol: Symbol, is_operation: bool) -> Any:
        """None if there is no such class. Keras has no way of its own to find the operations of an `.h5` file."""
        if symbol.module:
            modules = [".".join([self._package, *symbol.module.split(".")[1:]])]
        elif is_operation:
            modules = [f"keras.src.ops.{name}" for name in ("numpy", "nn", "math", "core", "linalg", "image")]
        else:
            modules = [f"{self._package}.layers", f"{self._package}.models"]
        classes = (getattr(_module(name), symbol.name, None) for name in modules)
        return next((found for found in classes if hasattr(found, "from_config")), None)

    def _function(self, symbol: Symbol) -> Any:
        if symbol.origin == Origin.USER or (symbol.origin == Origin.UNKNOWN and symbol.name in self._redefined):
            return self._own(symbol)
        name = activations.TENSORFLOW_NAMES.get(symbol.name, symbol.name)
        if symbol.origin == Origin.UNKNOWN or name not in activations.FUNCTIONS:
            return None
        return getattr(
            _module("tensorflow.nn" if symbol.module.startswith("tensorflow") else symbol.module), name, None
        )


def _extends_a_built_in(own: Any) -> bool:
    bases = (base for base in getattr(own, "__mro__", ()) if base.__module__.partition(".")[0] in provenance.KERAS)
    return any(base.__name__ in LAYERS for base in bases)


def _registered(alias: str) -> dict[str, Any]:
    return {"module": None, "registered_name": alias}


def _module(name: str) -> Any:
    """None if this release of Keras has moved it."""
    try:
        return importlib.import_module(name)
    except ImportError:
        return None
