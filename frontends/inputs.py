"""Gives every input a shape or a value, from what the file declares, the user's options and the graph itself."""

import difflib
import itertools
import re
import shlex
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from frontends.cached_steps import as_cached_step
from frontends.declared import Declared
from frontends.options import ImportOptions
from midlevel_tosa.dims import Dim, Length, T
from midlevel_tosa.errors import Refusal
from midlevel_tosa.ir import Array, Operation, TensorType
from midlevel_tosa.model import Model
from midlevel_tosa.ops import Trait, has
from midlevel_tosa.ops.receptive_field import receptive_fields

Binding: TypeAlias = dict[str, TensorType | Array]
"""For each input, in order, its type, or its value if it is fixed."""
Choice: TypeAlias = tuple[int | None, ...]
"""For each input, the free axis that is taken to be time, if any."""

MAX_ATTEMPTS = 64
_STATE_NAME = re.compile("state|cache|hidden", re.IGNORECASE)
_BATCH_NAME = re.compile(r".*batch.*|b|bs|bsz", re.IGNORECASE)
_TIME_NAME = re.compile(r"t|(n_?|num_?)?(time|seq|frame).*", re.IGNORECASE)
_RECURRENT_LAYER = re.compile(r"LSTM|GRU|RNN")


def resolve(declared: Sequence[Declared], options: ImportOptions, build: Callable[[Binding], Model]) -> Model:
    """The model that `build` makes for the right binding. It is called once for each candidate that is tried."""
    options = _by_own_names(declared, options)
    values = fixed_values(declared, options)
    variable = [item for item in declared if item.name not in values]
    inputs = _apply_options(variable, options)

    def bound(types: dict[str, TensorType]) -> Binding:
        return {item.name: values[item.name] if item.name in values else types[item.name] for item in declared}

    def attempt(choice: Choice) -> Model:
        return build(bound({item.name: item.typed(axis) for item, axis in zip(inputs, choice, strict=True)}))

    if options.streaming:
        # --state may name a cache, whose free axis is no batch.
        unpaired = _apply_options(variable, replace(options, state_inputs=()))
        if model := as_cached_step(unpaired, lambda types: build(bound(types))):
            return model
    choice, model = _search(inputs, options, attempt)
    graph = model.graph
    no_time = all(x.type.is_static for x in graph.arguments) and all(op.name != "scan" for op in graph.ops)
    for item, axis in zip(inputs, choice, strict=True):
        if not options.streaming and not item.typed(axis).is_static:
            raise _needs_shape(item, "Use --streaming, or fix")
        if any(free not in (0, axis) for free in item.free) or (item.free and options.streaming and no_time):
            model.notes.append(f"The input {item} is taken to have the shape {list(item.typed(axis).shape)}.")
    model.free_axes = {item.name: axes[0] for item in declared if len(axes := _possible_time_axes(item)) == 1}
    return model


def _possible_time_axes(item: Declared) -> tuple[int, ...]:
    """The free axes that are no batch. A leading one is, unless its name says otherwise."""
    names = {axis: dim for axis, dim in enumerate(item.shape or ()) if isinstance(dim, str)}
    named = tuple(axis for axis, name in names.items() if _TIME_NAME.fullmatch(name))
    return named or tuple(axis for axis, name in names.items() if axis and not _BATCH_NAME.fullmatch(name))


def _needs_shape(item: Declared, verb: str = "Fix") -> Refusal:
    sizes = ",".join(str(dim) if isinstance(dim, int) else "N" for dim in item.dims)
    remedy = f"{verb} the shape with --input-shape {shlex.quote(f'{item.name}={sizes}')}, giving a number for each N."
    return Refusal(f"the input {item} has a free dimension", remedy)


def fixed_values(declared: Sequence[Declared], options: ImportOptions) -> dict[str, Array]:
    """What --fix gives, by input. Refuses any option that names no input."""
    options = _by_own_names(declared, options)
    return {item.name: _value(item, options.fixed[item.name]) for item in declared if item.name in options.fixed}


def _by_own_names(declared: Sequence[Declared], options: ImportOptions) -> ImportOptions:
    """An option may call an input by its name in the signature."""
    names = {item.signature_name: item.name for item in declared if item.signature_name}
    names |= {item.name: item.name for item in declared}

    def own(name: str) -> str:
        if name not in names:
            guess = "".join(f"Did you mean {near!r}? " for near in difflib.get_close_matches(name, names, 1))
            labels = [item.signature_name or item.name for item in declared]
            listed = ", ".join(real if re.fullmatch(r"[\w:/.-]+", real) else repr(real) for real in labels)
            raise Refusal(f"the model has no input named {name!r}", f"{guess}Its inputs are: {listed}.")
        return names[name]

    return replace(
        options,
        input_shapes={own(name): shape for name, shape in options.input_shapes.items()},
        fixed={own(name): value for name, value in options.fixed.items()},
        time_axes={None if name is None else own(name): axis for name, axis in options.time_axes.items()},
        state_inputs=tuple(map(own, options.state_inputs)),
    )


def _value(item: Declared, given: Array | float) -> Array:
    """A single number fills the input's shape."""
    array = np.asarray(given)
    with np.errstate(all="ignore"):
        typed = array.astype(item.dtype)
    if item.dtype.kind != "f" and not np.array_equal(typed, array):
        raise Refusal(f"the input {item.name!r} holds {item.dtype}, not {given}", "Give --fix a value of that type.")
    if item.shape is None:
        return typed
    if typed.size == 1:
        return np.full(item.typed(None).static_shape, typed.item(), item.dtype)
    _check_fit(item, typed.shape, "--fix")
    return typed


def _check_fit(item: Declared, shape: Sequence[Dim], option: str) -> None:
    if item.shape is not None:
        pairs = zip(item.shape, shape, strict=False)
        if len(shape) != len(item.shape) or any(isinstance(old, int) and old != new for old, new in pairs):
            problem = f"the shape {list(shape)} does not fit the input {item}"
            raise Refusal(problem, f"Give {option} every dimension, and change only the free ones.")


def _apply_options(inputs: list[Declared], options: ImportOptions) -> list[Declared]:
    """Applies the given shapes, sets batches and states to 1, and does likewise for dimensions of the same names."""
    inputs, sizes = list(inputs), dict[str, Dim]()
    for i, item in enumerate(inputs):
        if (given := options.input_shapes.get(item.name)) is not None:
            if not all(dim == "T" or (isinstance(dim, int) and dim > 0) for dim in given):
                raise Refusal(f"{list(given)} is no shape", "Give --input-shape positive numbers, or T.")
            shape = tuple(T if isinstance(dim, str) else dim for dim in given)
            _check_fit(item, shape, "--input-shape")
            sizes |= {
                old: new for old, new in zip(item.shape or (), shape, strict=False) if isinstance(old, str) and old
            }
            inputs[i] = replace(item, shape=shape)
    for i, item in enumerate(inputs):
        forced = _forced_axis(item, options, first=i == 0)
        for axis in item.free:
            name = str(item.dims[axis])
            if name and axis != forced and (item.name in options.state_inputs or _BATCH_NAME.fullmatch(name)):
                sizes.setdefault(name, 1)
        if item.name in options.state_inputs:
            inputs[i] = item.bind({"": 1})
    return [item.bind(sizes) for item in inputs]


def _forced_axis(item: Declared, options: ImportOptions, first: bool) -> int | None:
    """The time axis, if the user gives it or the first input's own names leave no doubt."""
    axis = options.time_axes.get(item.name, options.time_axes.get(None) if first else None)
    named = [free for free in item.free if _TIME_NAME.fullmatch(str(item.dims[free]))]
    if axis is None and first and len(named) == 1 and item.name not in options.state_inputs:
        return named[0]
    return axis % len(item.dims) if axis is not None and -len(item.dims) <= axis < len(item.dims) else None


def _choices(inputs: list[Declared], options: ImportOptions) -> Iterator[Choice]:
    """The likeliest first: a later free axis, then none, then the leading one. Equal names are treated alike."""
    each: list[list[int | None]] = []
    for i, item in enumerate(inputs):
        forced = _forced_axis(item, options, first=i == 0)
        if forced is not None or T in item.dims:
            each.append([forced if forced in item.free else None])
        else:
            each.append([*(axis for axis in item.free if axis), None, *(axis for axis in item.free if not axis)])
    for choice in itertools.islice(itertools.product(*each), MAX_ATTEMPTS**2):
        roles = {(x.dims[axis], axis == time) for x, time in zip(inputs, choice, strict=True) for axis in x.free}
        if not any(name and (name, not is_time) in roles for name, is_time in roles):
            yield choice


def _search(inputs: list[Declared], options: ImportOptions, attempt: Callable[[Choice], Model]) -> tuple[Choice, Model]:
    """Prefers the choice under which a recurrence or a window runs over T; then the likeliest one that builds."""
    fallback: tuple[Choice, Model] | None = None
    failure: Refusal | None = None
    batched = False  # whether a later free axis has turned out to be the batch of a recurrent layer
    for choice in itertools.islice(_choices(inputs, options), MAX_ATTEMPTS):
        forced = bool(inputs) and _forced_axis(inputs[0], options, first=True) is not None
        vague = _unexplained(inputs, choice, batched or forced)
        if vague:
            failure = failure or _needs_shape(vague)
            continue
        try:
            model = attempt(choice)
        except Refusal as refusal:
            if failure is None and not options.streaming and inputs and choice[0]:
                failure = _needs_shape(inputs[0], "Use --streaming, or fix")
            failure = failure or refusal
            continue
        if any(_runs_over_time(op) for op in model.graph.walk()) or (forced and choice[0] is not None):
            return choice, model
        if any(axis is not None for axis in choice) and any(map(_is_batch_of_recurrence, model.graph.walk())):
            batched = True
        elif 0 not in choice and fallback is None and not _only_in_state(inputs, choice, options):
            fallback = choice, model
    if fallback is None:
        raise failure or _needs_shape(next(item for item in inputs if item.free))
    return fallback


def _only_in_state(inputs: list[Declared], choice: Choice, options: ImportOptions) -> bool:
    """Whether only inputs named as state would have time. Their free axis is then a batch."""
    timed = [item for item, axis in zip(inputs, choice, strict=True) if axis is not None or T in item.dims]
    guessed = [item for item in inputs[1:] if item.name not in options.time_axes and T not in item.dims]
    return bool(timed) and all(
        item in guessed and _STATE_NAME.search(item.signature_name or item.name) for item in timed
    )


def _unexplained(inputs: list[Declared], choice: Choice, batched: bool) -> Declared | None:
    """An input with a free dimension that would be neither time, nor a batch, nor part of a state."""
    for i, (item, time) in enumerate(zip(inputs, choice, strict=True)):
        rest = [axis for axis in item.free if axis != time]
        maybe_state = i > 0 and time is None and T not in item.dims and len(item.dims) <= 3
        time_major = time == 0 or item.dims[:1] == (T,) or batched
        if not maybe_state and rest not in ([], [0]) and not (time_major and len(rest) == 1):
            return item
    return None


def _runs_over_time(op: Operation) -> bool:
    if op.name in ("scan", "iota"):
        return isinstance(op.attrs["length"], Length)
    if op.name == "transpose_conv2d":
        return any(isinstance(dim, Length) for dim in op.operands[0].shape[1:3])
    if has(op, Trait.SLIDING):
        axes = zip(receptive_fields(op), op.operands[0].shape[1:3], strict=True)
        return any(isinstance(dim, Length) and not window.is_trivial for window, dim in axes)
    return False


def _is_batch_of_recurrence(op: Operation) -> bool:
    return op.name == "linear" and not op.result.type.is_static and bool(_RECURRENT_LAYER.search(op.location.kind))
