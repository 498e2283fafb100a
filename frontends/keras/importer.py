"""Walks Sequential and functional models, and lowers their layers."""

from collections import defaultdict
from dataclasses import replace
from graphlib import TopologicalSorter
from typing import Any

import numpy as np

from frontends import inputs
from frontends.declared import Declared
from frontends.keras import attention, core, merging, operators, precision, recurrent, reshaping, windows  # noqa: F401
from frontends.keras.calls import Reference, arguments, decode, in_one_form, is_reference, substitute
from frontends.keras.layer import (
    DAMAGED,
    LAYERS,
    SUPPLY,
    TRACE,
    Call,
    Layer,
    NeedsTensorFlow,
    States,
    Tensor,
    apply,
    flatten,
    lowers,
)
from frontends.keras.provenance import ACTIVATIONS, MODELS, Origin, function_of
from frontends.layers.tensors import convert
from frontends.options import ImportOptions
from frontends.outputs import importable
from midlevel_tosa import limits
from midlevel_tosa.builder import Builder
from midlevel_tosa.errors import Refusal, require
from midlevel_tosa.ir import TensorType
from midlevel_tosa.model import Model, Port, Variable

_NO_LOWERING = ("3D", "Lookup", "Hashing", "TextVectorization", "HashedCrossing")


def supported() -> list[str]:
    """The layers, then the operators that may stand as layers."""
    return [*sorted(LAYERS.keys() - {"Model"}), *operators.names()]


def import_model(model: Layer, options: ImportOptions, is_live: bool = False) -> Model:
    """`is_live`: the file was saved just now, from a model that is known to have no code of its own."""
    try:
        if not options.only or model.kind not in MODELS or model.kind == "Sequential":
            return _imported(model, options, is_live)
        references = flatten(decode(model.config["output_layers"]))
        ports = [Port(name) for name in _output_names(model, len(references))]

        def attempt(kept: list[int]) -> Model:
            part = model if len(kept) == len(ports) else _with_outputs(model, [references[index] for index in kept])
            return replace(_imported(part, options, is_live), outputs=[ports[index] for index in kept])

        return importable(ports, options, attempt)
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise NeedsTensorFlow(f"the model's description has a form that is not supported ({error!r})", TRACE) from error


def _with_outputs(model: Layer, outputs: list[Reference]) -> Layer:
    """A functional model without the layers that only its other outputs need."""
    layers, needed = {layer.name: layer for layer in model.children}, set()
    waiting = [*outputs, *flatten(decode(model.config["input_layers"]))]
    while waiting:
        if (name := waiting.pop().layer) not in needed:
            needed.add(name)
            waiting += [x for node in layers[name].nodes for x in flatten(arguments(node)) if isinstance(x, Reference)]
    config = model.config | {"output_layers": [[x.layer, x.node, x.output] for x in outputs]}
    return replace(model, config=config, children=[layer for layer in model.children if layer.name in needed])


def _imported(model: Layer, options: ImportOptions, is_live: bool) -> Model:
    _check_policies(model)
    _check_origins(model, options)
    _check_layers(model)
    limits.check_expansion(model, lambda layer: (1, [x for x in layer.children for _ in x.nodes or [None]]))
    layers = _input_layers(model)
    keys = _keys(model.config.get("input_layers"), [layer.name for layer in layers])
    declared = [_declared(layer, keys.get(layer.name)) for layer in layers]
    return inputs.resolve(
        declared,
        options,
        lambda binding: _build(model, binding, keys, States(streaming=options.streaming, is_live=is_live)),
    )


def _build(model: Layer, binding: inputs.Binding, keys: dict[str, str], states: States) -> Model:
    b = Builder()
    given = [Tensor(b.argument(x, name) if isinstance(x, TensorType) else b.const(x)) for name, x in binding.items()]
    results = [tensor.value for tensor in apply(Call(b, model, [given], {}, states))]
    graph = b.finish([*results, *flatten(list(states.current.values()))])
    names = _unique([x.name for x in states.arguments])
    variables = [
        Variable(name, np.zeros(x.type.static_shape, x.dtype)) for name, x in zip(names, states.arguments, strict=True)
    ]
    ports = [Port(name, signature_name=keys.get(name)) for name, x in binding.items() if isinstance(x, TensorType)]
    outputs = [Port(name) for name in _output_names(model, len(results))]
    notes = [*precision.notes({layer.policy for layer in model.walk()} | states.policies), *states.notes]
    return Model(graph, ports, outputs, variables, notes, b.layers, [*states.warnings], shortest=b.shortest)


def _keys(ports: Any, names: list[str]) -> dict[str, str]:
    """What a model that takes a dictionary calls its inputs, where their layers have other names."""
    if not isinstance(ports, dict):
        return {}
    return {item[0]: key for key, item in ports.items() if is_reference(item) and key not in names}


def _unique(names: list[str]) -> list[str]:
    found: dict[str, None] = {}
    for name in names:
        found[next(x for i in range(len(names) + 1) if (x := f"{name}_{i}" if i else name) not in found)] = None
    return list(found)


def _output_names(model: Layer, count: int) -> list[str]:
    if model.kind == "Sequential":
        return _unique([model.children[-1].name] * count)
    outputs = model.config["output_layers"]
    if isinstance(outputs, dict) and len(outputs) == count:
        return sorted(outputs)
    return _unique([reference.layer for reference in flatten(decode(outputs))])


def _check_policies(model: Layer) -> None:
    """First, since tracing would not help."""
    for layer in model.walk():
        if layer.origin != Origin.USER and layer.kind in LAYERS.keys() - {"InputLayer"} and not layer.is_operation:
            with Builder().at(layer.location):
                precision.check_policy(layer.policy, bool(layer.weights))


def _check_origins(model: Layer, options: ImportOptions) -> None:
    """What --custom-objects defines takes the place of a built-in, unless the file shows that it used the built-in."""
    if not options.custom_objects:
        return
    from frontends.keras.custom_objects import redefined, supplied

    names = redefined(supplied(options, "keras" if model.version == 3 else "tf_keras"))
    for layer in model.walk():
        symbols = [function_of(layer.config.get(key), layer.release) for key in ACTIVATIONS]
        for name, origin in [(layer.kind, layer.origin), *((x.name, x.origin) for x in symbols if x)]:
            if name in names and origin != Origin.LIBRARY:
                raise NeedsTensorFlow(f"{name!r} is custom", SUPPLY, layer.location)


def _check_layers(model: Layer) -> None:
    missing: dict[str, list[Layer]] = {}
    for layer in model.walk():
        is_known = operators.find(layer) if operators.is_operator(layer) else layer.kind in LAYERS
        if layer.origin == Origin.USER or not is_known:
            missing.setdefault(operators.title(layer), []).append(layer)
    if missing:
        kinds = [
            f"{kind} (layer {found[0].name!r}{f' and {len(found) - 1} more' if found[1:] else ''})"
            for kind, found in missing.items()
        ]
        problem = f"unsupported or custom layer{'s' if kinds[1:] else ''}: {', '.join(kinds)}"
        others = [kind for kind, found in missing.items() if found[0].origin != Origin.USER]
        if any(kind.endswith(_NO_LOWERING) for kind in others):
            raise Refusal(problem, "Replace those layers, or cut them off the model and compute them outside it.")
        if namesakes := [kind for kind in missing if kind in LAYERS and kind not in others and kind not in MODELS]:
            problem += f". The file shows that its {' and '.join(namesakes)} is not Keras's"
        raise NeedsTensorFlow(problem, TRACE if len(others) == len(missing) else SUPPLY)


def _input_layers(model: Layer) -> list[Layer]:
    if model.kind not in MODELS or not model.children:
        raise Refusal(f"the file holds a {model.kind} with no layers, not a model", "Save a model that has layers.")
    if model.kind != "Sequential":
        layers = {layer.name: layer for layer in model.children}
        return [layers[reference.layer] for reference in flatten(decode(model.config["input_layers"]))]
    first = model.children[0]
    if first.kind == "InputLayer":
        return [first]
    if first.kind in MODELS and not model.config.get("build_input_shape"):
        return _input_layers(first)
    shape = first.config.get("batch_input_shape") or model.config.get("build_input_shape")
    return [Layer("InputLayer", f"{first.name}_input", {"batch_shape": shape}, model.release)]


def _declared(layer: Layer, key: str | None) -> Declared:
    config = layer.config
    with Builder().at(layer.location):
        if config.get("sparse") or config.get("ragged"):
            raise Refusal("sparse and ragged inputs are not supported", "Give the model dense inputs.")
        dtype = operators.dtype_of(layer.policy)
    sizes = config.get("batch_shape") or config.get("batch_input_shape")
    if not all(size is None or (isinstance(size, int) and size >= 0) for size in sizes or ()):
        raise Refusal(f"{sizes!r} is no shape", DAMAGED, layer.location)
    shape = sizes and tuple(size or ("" if axis else "batch") for axis, size in enumerate(sizes))
    return Declared(layer.name, dtype, shape, key)


@lowers("InputLayer", mask="keeps")
def _input(b: Builder, call: Call) -> Any:
    call.ignore("batch_shape", "sparse", "ragged", "optional")
    x, shape = call.x, call.get("batch_shape") or call.get("batch_input_shape") or []
    # A nested model drops or adds a last axis of 1, to get the rank that it was built for.
    if shape and x.rank == len(shape) + 1 and x.shape[-1] == 1:
        x = b.squeeze(x, x.rank - 1)
    elif x.rank == len(shape) - 1 and shape[-1] == 1:
        x = b.unsqueeze(x, x.rank)
    return convert(b, x, operators.dtype_of(call.layer.policy))


@lowers("Sequential", mask="reads")
def _sequential(b: Builder, call: Call) -> list[Tensor]:
    call.ignore("layers")
    tensors = _model_inputs(call)
    for layer in call.layer.children:
        tensors = apply(call.child(layer, [tensors if tensors[1:] else tensors[0]]))
        _mark(b, call.layer, layer, tensors)
    return tensors


def _mark(b: Builder, model: Layer, layer: Layer, tensors: list[Tensor]) -> None:
    with b.at(layer.location):
        for index, tensor in enumerate(tensors):
            b.mark(f"{model.name}/{layer.name}/{index}", tensor.value)


def _model_inputs(call: Call) -> list[Tensor]:
    masks = flatten(call.kwargs.pop("mask", [None] * len(call.tensors)))
    return [Tensor(x.value, mask.value) if mask else x for x, mask in zip(call.tensors, masks, strict=True)]


@lowers("Functional", "Model", mask="reads")
def _functional(b: Builder, call: Call) -> list[Tensor]:
    call.ignore("layers")
    layers = {layer.name: layer for layer in call.layer.children}
    calls = {(name, i): arguments(node) for name, layer in layers.items() for i, node in enumerate(layer.nodes)}
    sources, outputs = (flatten(decode(call[key])) for key in ("input_layers", "output_layers"))
    needs = {key: [x for x in flatten(nest) if isinstance(x, Reference)] for key, nest in calls.items()}

    # A nested model's own construction may count as its call 0, and Keras 3 counts it only in `output_layers`.
    skipped: dict[str, int] = defaultdict(int)
    if call.version == 2:
        for reference in flatten([outputs, list(needs.values())]):
            if layers[reference.layer].kind in MODELS:
                skipped[reference.layer] = min(skipped.get(reference.layer, 1), reference.node)
    else:
        outputs = [
            Reference(x.layer, max(x.node - (layers[x.layer].kind == "Functional"), 0), x.output) for x in outputs
        ]

    def key_of(reference: Reference) -> tuple[str, int]:
        return reference.layer, reference.node - skipped[reference.layer]

    def lookup(reference: Reference) -> Tensor:
        return done[key_of(reference)][reference.output]

    given = _model_inputs(call)
    require(len(given) == len(sources), f"the model takes {len(sources)} inputs, not {len(given)}")
    done = {key_of(x): apply(call.child(layers[x.layer], [tensor])) for x, tensor in zip(sources, given, strict=True)}
    for key in TopologicalSorter({key: [key_of(x) for x in found] for key, found in needs.items()}).static_order():
        if key not in done:
            layer = layers[key[0]]
            args, kwargs = substitute(calls[key], lookup)
            if operators.is_operator(layer):
                done[key] = operators.lower(call.child(layer, args, kwargs))
            else:
                done[key] = apply(call.child(layer, *in_one_form(b, layer, args, kwargs)))
            _mark(b, call.layer, layer, done[key])
    return [lookup(reference) for reference in outputs]
