"""`convert`: the passes, and then what has to run the code, which is tuning and the self-test."""

import inspect
import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from codegen import targets
from converter.artifacts import budgets, packages, tuning_file
from converter.artifacts.bundle import SelfTest, default_name, naming_file
from converter.artifacts.provenance import provenance_of
from converter.options import SCHEMA, Options, UsageError
from converter.pipeline import Source, compile_model
from converter.pipeline.views import policy_for
from converter.result import Conversion
from frontends import dependencies, pytorch

__all__ = ["Conversion", "convert", "default_name", "naming_file"]


def convert(
    path_or_model: Source, *, example_inputs: Any = None, dynamic_shapes: Any = None, **keywords: Any
) -> Conversion:
    """Compiles a model file, a .lus file, a SavedModel, an `onnx.ModelProto`, a `keras.Model` or a PyTorch model.

    A `torch.nn.Module` needs `example_inputs`: a tensor, a tuple of arguments or a dictionary of them by name. Its
    sizes are fixed, but for a "T" in `input_shape`, or `dynamic_shapes` as `torch.export.export` takes them.

    Writes nothing, except the tuning file with `tune`. Raises `Refusal` if the model cannot be compiled, and
    `UsageError` if an option is wrong.

    The other keywords are the command line's options. A repeatable one takes a list, and one that names inputs a
    dictionary. `custom_objects` and `link` also take {name: object}, `schedule` also the lists that its file would
    hold, and `dump_ir` a function of a pass's name and its text.
    """
    _SIGNATURE.bind(path_or_model, **keywords)
    if not pytorch.is_module(path_or_model) and (example_inputs is not None or dynamic_shapes is not None):
        raise UsageError("example_inputs and dynamic_shapes are for a torch.nn.Module. Other models have their shapes.")
    if example_inputs is not None:
        path_or_model = pytorch.WithExamples(path_or_model, example_inputs, dynamic_shapes)
    options = Options().updated(keywords)
    options = replace(
        options,
        name=options.name or default_name(path_or_model),
        tuning=options.tuning or (tuning_file.DEFAULT_FILE if options.tune else ""),
        quantizer=_quantize,
    )
    asked, (options, warnings) = options, packages.settled(options)
    tuned_for = Path(options.tuning), targets.resolve(options.target), policy_for(options)
    if options.tuning:
        options = replace(options, choices=tuning_file.read_choices(*tuned_for, options.tune))
    with naming_file(path_or_model):
        with dependencies.recording() as read:
            for given in (path_or_model, options.tuning, keywords.get("schedule"), *options.link):
                if isinstance(given, str | os.PathLike):
                    dependencies.record(given)
            compiled = compile_model(path_or_model, options)
        options = replace(options, dump_ir=None, verify_ir=False)  # tuning and checking compile it again
        conversion = Conversion(path_or_model, options, compiled, tuple(read), _self_test, own_warnings=tuple(warnings))
        conversion.heed(conversion.warnings)
        found = {}
        if options.tune:
            from converter.measurement.tuning import tune

            found = tune(conversion)
            conversion = conversion.with_choices(found)
        conversion = conversion.with_room_for_self_test()
        budgets.enforce(conversion.usages)
        if options.tune and (found or not os.path.exists(options.tuning)):
            tuning_file.add_choices(*tuned_for, found)
            read.append(Path(options.tuning).absolute())
    arguments = replace(asked, tune=False, dump_ir=None, verify_ir=False).arguments(schedule=keywords.get("schedule"))
    return conversion.traced_to(provenance_of(path_or_model, arguments, read))


def _quantize(*arguments: Any) -> Any:
    from converter.calibration import quantize

    return quantize(*arguments)


def _self_test(conversion: Conversion) -> SelfTest:
    from converter.validation import self_test
    from converter.validation.vectors import make_vectors

    program, vectors = conversion.compiled.program, make_vectors(conversion)
    code = self_test.declaration(program), self_test.source(program, vectors)
    return SelfTest(*code, vectors.ticks, vectors.nbytes, vectors.origin)


_SIGNATURE = inspect.Signature(
    [
        inspect.Parameter("path_or_model", inspect.Parameter.POSITIONAL_OR_KEYWORD),
        inspect.Parameter("example_inputs", inspect.Parameter.KEYWORD_ONLY, default=None),
        inspect.Parameter("dynamic_shapes", inspect.Parameter.KEYWORD_ONLY, default=None),
        *(inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=x.default) for name, x in SCHEMA.items()),
    ],
    return_annotation=Conversion,
)
convert.__dict__["__signature__"] = _SIGNATURE
convert.__doc__ = "\n".join([f"{convert.__doc__}", *(f"    {name}: {option.help}." for name, option in SCHEMA.items())])
