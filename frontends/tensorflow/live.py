"""What a Keras model in memory shows that its file would not, and how it runs in float32."""

import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from frontends.keras.precision import HALVES
from frontends.keras.provenance import ACTIVATIONS
from frontends.third_party import quietly


def package_of(source: object) -> str | None:
    """Which Keras a live model belongs to."""
    imported = (name for name in ("keras", "tf_keras") if name in sys.modules)
    return next((name for name in imported if isinstance(source, sys.modules[name].Model)), None)


@contextmanager
def saved_copy(model: Any) -> Iterator[Path | None]:
    """None unless the model is all Keras's own, so that a file describes it truly."""
    package = package_of(model)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.keras" if package == "keras" else "model.h5")
        is_plain = all(_is_plain(layer, str(package)) for layer in model._flatten_layers())
        yield path if is_plain and _saved(model, path) else None


def _is_plain(layer: Any, package: str) -> bool:
    if type(layer).__module__.partition(".")[0] != package:
        return False
    activations = sys.modules[package].activations
    for function in (getattr(layer, key, None) for key in ACTIVATIONS):
        module = getattr(function, "__module__", "")
        if not callable(function) or module.startswith(("tensorflow.", f"{package}.src.activations")):
            continue
        if not module.startswith(f"{package}.") or isinstance(activations.serialize(function), str):
            return False  # a bare name would be read as the built-in's
    return True


def _saved(model: Any, path: Path) -> bool:
    try:
        with quietly():
            model.save(path)
    except (TypeError, ValueError, NotImplementedError):  # it holds a Python object that Keras cannot serialise
        return False
    return True


def half_layers(model: Any) -> list[Any]:
    """Those that compute in 16-bit floats."""
    return [layer for layer in model._flatten_layers() if layer.dtype_policy.name in HALVES]


@contextmanager
def in_float32(model: Any) -> Iterator[None]:
    """Under a mixed policy the weights are float32 already, so only the policies need to change."""
    policies = {layer: layer.dtype_policy for layer in half_layers(model)}
    try:
        for layer in policies:
            _set_policy(layer, "float32")
        yield
    finally:
        for layer, policy in policies.items():
            _set_policy(layer, policy)


def _set_policy(layer: Any, policy: Any) -> None:
    if hasattr(layer, "_set_dtype_policy"):  # Keras 2 has no public way
        layer._set_dtype_policy(policy)
    else:
        layer.dtype_policy = policy
