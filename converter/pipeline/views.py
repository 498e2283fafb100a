"""The options as the packages below see them. Each of those declares only what it needs to know."""

from dataclasses import fields
from typing import Any

from codegen import targets
from codegen.emit.llvm_printer import require_back_end
from codegen.policy import Policy
from converter.options import SCHEMA, Options
from frontends.options import ImportOptions
from reactive.streaming import StreamOptions


def _namesakes(view: Any, options: Options) -> dict[str, Any]:
    """A field that is named after an option gets its value, unless the option was not given."""
    shared = (item.name for item in fields(view) if item.name in SCHEMA)
    return {name: value for name in shared if (value := getattr(options, name)) is not None}


def import_options(options: Options) -> ImportOptions:
    return ImportOptions(
        input_shapes=options.input_shape,
        fixed=options.fix,
        time_axes=options.time_axis,
        state_inputs=tuple(options.state),
        state_outputs=tuple(options.state.values()),
        **_namesakes(ImportOptions, options),
    )


def stream_options(options: Options) -> StreamOptions:
    return StreamOptions(
        time_axes=options.time_axis,
        states=tuple(options.state.items()),
        detect_state=not options.no_state,
        compensates=not options.quantize,
        **_namesakes(StreamOptions, options),
    )


def policy_for(options: Options) -> Policy:
    target = targets.resolve(options.target)
    if {"obj", "llvm"} & set(options.emit):
        require_back_end(target)  # now, and not when the files are written
    return Policy.of(target, options.optimize, options.weights, options.choices)
