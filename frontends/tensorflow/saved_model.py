"""Opens a signature of a SavedModel folder."""

import re
from pathlib import Path
from typing import Any

import tensorflow as tf
from tensorflow.core.protobuf import saved_model_pb2
from tensorflow.python.framework import op_def_registry

from frontends import dependencies
from frontends.options import ImportOptions
from frontends.tensorflow.function import Function
from frontends.third_party import refusing_failures
from midlevel_tosa.errors import Refusal

# The operators with effects that a model has a use for: variables, control flow, random numbers and its checkpoint.
_ORDINARY = re.compile(
    r".*Variable.*|Var(Handle|IsInitialized)Op|Resource(Gather|Scatter|StridedSlice).*|DisableCopyOnRead"
    r"|StatefulPartitionedCall|If|While|Case|Assert|CheckNumerics|TensorArray.*|.*Random.*|TruncatedNormal"
    r"|Cudnn.*|RestoreV2|SaveV2|MergeV2Checkpoints"
)
_DEFAULT = "serving_default"
_STATELESS_HOST_ACCESS = ("PyFuncStateless", "ReadFile", "MatchingFiles", "ImmutableConst")


def open_saved_model(path: Path, options: ImportOptions) -> Function:
    folder = path if path.is_dir() else path.parent
    for file in (folder / "saved_model.pb", *sorted(folder.glob("variables/*")), *sorted(folder.glob("assets/**/*"))):
        if file.is_file():
            dependencies.record(file)
    with refusing_failures("TensorFlow cannot load the SavedModel", "Export the model again, with model.export()."):
        if not options.allow_code and (effects := _effects(folder)):
            problem = f"the SavedModel has operators that reach outside the model: {', '.join(effects)}"
            raise Refusal(problem, "Export it without them or, if you trust it, pass --allow-code.")
        loaded = tf.saved_model.load(str(folder))
        key = _signature_key(sorted(loaded.signatures), options.signature)
        specs = loaded.signatures[key].structured_input_signature[1]
        names = _input_order(loaded, key, sorted(specs, key=_natural))
        outputs = sorted(loaded.signatures[key].structured_outputs, key=_natural)

        def call(flat: list[Any]) -> list[Any]:
            results = loaded.signatures[key](**dict(zip(names, flat, strict=True)))
            return [results[name] for name in outputs]

        inputs = [tf.TensorSpec(specs[name].shape, specs[name].dtype, name) for name in names]
        function = Function(f"TensorFlow {tf.__version__}", call, inputs, outputs, options)
    # Keras exports each model twice, as `serve` and as `serving_default`.
    if others := sorted(set(loaded.signatures) - {key, *(["serve"] if key == _DEFAULT else [])}):
        is_guess = options.signature is None and key != _DEFAULT
        told = function.warnings if is_guess else function.notes
        told.append(f"The signature {key!r} is converted. --signature chooses among: {', '.join(others)}.")
    return function


def _effects(folder: Path) -> list[str]:
    """Read before TensorFlow loads the model, since loading already runs part of its graph."""
    saved = saved_model_pb2.SavedModel.FromString((folder / "saved_model.pb").read_bytes())
    kinds: set[str] = set()
    for meta in saved.meta_graphs:
        for nodes in (meta.graph_def.node, *(function.node_def for function in meta.graph_def.library.function)):
            kinds.update(node.op for node in nodes)
    stateful = {kind for kind in kinds if getattr(op_def_registry.get(kind), "is_stateful", False)}
    return sorted({kind for kind in stateful if not _ORDINARY.fullmatch(kind)} | (kinds & {*_STATELESS_HOST_ACCESS}))


def _signature_key(keys: list[str], wanted: str | None) -> str:
    if not keys:
        raise Refusal("the SavedModel has no signature", "Save it with `signatures=`, or with Keras's `model.export`.")
    if wanted is None:
        return _DEFAULT if _DEFAULT in keys else keys[0]
    if wanted not in keys:
        raise Refusal(f"the SavedModel has no signature {wanted!r}", f"Give --signature one of: {', '.join(keys)}.")
    return wanted


def _input_order(loaded: Any, key: str, names: list[str]) -> list[str]:
    """A signature's inputs have no order, but the endpoint that Keras exports beside it keeps the model's."""
    endpoint = getattr(loaded, "serve" if key == _DEFAULT or len(loaded.signatures) == 1 else key, None)
    specs = tf.nest.flatten(getattr(endpoint, "input_signature", None) or [])
    ordered = [spec.name for spec in specs]
    return ordered if len(ordered) == len(names) and set(ordered) == set(names) else names


def _natural(name: str) -> list[Any]:
    return [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", name)]
