"""`import NAME = "FILE" with OPTIONS;`: a model file as a node."""

import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import frontends
from frontends import dependencies
from frontends.options import ImportOptions
from midlevel_tosa.errors import Refusal
from midlevel_tosa.passes.compression import compress_weights
from reactive.embedding import ModelNode, embed
from reactive.streaming import StreamOptions, to_program
from reactive.streaming.preparing import prepared


def _is_count(value: Any) -> bool:
    return type(value) is int and value >= 1


def _is_axis(value: Any) -> bool:
    return type(value) is int


def _is_shape(value: Any) -> bool:
    return isinstance(value, list | tuple) and all(dim == "T" or _is_count(dim) for dim in value)


def _by_input(test: Callable[[Any], bool]) -> Callable[[Any], bool]:
    return lambda value: isinstance(value, Mapping) and all(map(test, value.values()))


_FLAG = (lambda value: isinstance(value, bool), "true or false")
_COUNT = (_is_count, "a whole number of at least 1")
_OPTIONS: dict[str, tuple[Callable[[Any], bool], str]] = {
    "signature": (lambda value: isinstance(value, str), "a signature's name"),
    "streaming": _FLAG,
    "time_axis": (lambda value: _is_axis(value) or _by_input(_is_axis)(value), "an axis, or one for each input"),
    "hop": _COUNT,
    "continuous": _FLAG,
    "frames_per_step": _COUNT,
    "reset_each_window": _FLAG,
    "state": (_by_input(lambda value: isinstance(value, str)), "an output's name for each input"),
    "no_state": _FLAG,
    "input_shape": (_by_input(_is_shape), 'positive dimensions or "T" for each input'),
    "fix": (_by_input(lambda value: not isinstance(value, str)), "a number or a list for each input"),
    "weights": (lambda value: value in ("float32", "int8"), '"float32" or "int8"'),
}


def import_node(
    path: str | Path, options: Mapping[str, Any], folder: str | Path, outer: ImportOptions | None = None
) -> ModelNode:
    """`options` are keywords of `converter.convert`, and `path` is relative to `folder`.

    `outer` are the options of the whole conversion. Only they can allow a model's code to run.
    """
    _check(options)
    outer, file = outer or ImportOptions(), Path(folder, path)
    axis, states = options.get("time_axis", {}), dict(options.get("state", {}))
    streaming = StreamOptions(
        options.get("streaming", False),
        {None: axis} if isinstance(axis, int) else dict(axis),
        tuple(states.items()),
        not options.get("no_state"),
        options.get("hop"),
        options.get("continuous", False),
        options.get("frames_per_step", 1),
        options.get("reset_each_window", False),
    )
    importing = replace(
        outer,
        input_shapes={name: tuple(shape) for name, shape in options.get("input_shape", {}).items()},
        fixed=dict(options.get("fix", {})),
        streaming=streaming.streaming,
        time_axes=streaming.time_axes,
        state_inputs=tuple(states),
        signature=options.get("signature"),
    )
    try:
        dependencies.record(file)
        model = frontends.load(file, importing)
        graph = prepared(model.graph, streaming, outer.spends_memory)
        model = replace(model, graph=compress_weights(graph, options.get("weights", "float32")), layers=[])
        streamed = to_program(model, streaming)
        node = embed(streamed.program, re.sub(r"\W+", "_", file.stem, flags=re.ASCII))
        return replace(node, warnings=(*model.warnings, *streamed.plan.warnings))
    except Refusal as refusal:
        refusal.file = refusal.file or str(file)
        raise


def as_import_options(text: str) -> str:
    """A message that names flags, for a model whose options stand in the program."""

    def option(flag: re.Match[str]) -> str:
        key = flag[1].replace("-", "_")
        return f"the import's option {key}" if key in _OPTIONS else flag[0]

    return re.sub(r"(?<![\w-])--([a-z][a-z-]+)", option, text)


def _check(options: Mapping[str, Any]) -> None:
    for key, value in options.items():
        if key not in _OPTIONS:
            raise Refusal(f"{key} is no option of an import", f"Use any of {', '.join(_OPTIONS)}.")
        is_valid, wanted = _OPTIONS[key]
        if not is_valid(value):
            raise Refusal(f"{key} cannot be {value!r}", f"Give {wanted}.")
        if key in ("time_axis", "hop", "continuous", "frames_per_step") and not options.get("streaming"):
            raise Refusal(f"{key} has no meaning without streaming", "Add streaming to the import's options.")
    if options.get("hop") and options.get("continuous"):
        raise Refusal("hop slides a window and continuous has none", "Choose one of them.")
    if both := sorted(options.get("state", {}).keys() & options.get("fix", {}).keys()):
        raise Refusal(f"the input {both[0]!r} is given to both state and fix", "Choose one of them.")
