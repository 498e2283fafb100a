"""The `tosa-convert` command. The compiler is imported only once the arguments are known to be well formed."""

import atexit
import functools
import gc
import inspect
import io
import os
import sys
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

import converter
from converter import artifacts
from converter.exits import FAILED, PROGRAM, WRONG_USAGE, fail, print_json
from converter.options import SCHEMA, UsageError

if TYPE_CHECKING:
    from converter.api import Conversion
    from converter.calibration.layer_errors import QuantizedLayer
    from converter.report.markup import Markup
    from midlevel_tosa.errors import Refusal

Texts = list[str] | None
Frames = Annotated[
    int | None,
    Option(min=1, metavar="N", help="Frames of random input, rounded up to whole windows. By default about 150."),
]
_INPUT = Option("-i", "--input", metavar="[INPUT=]FILE", help="Your data: a .npy, .npz or .wav file. Repeatable.")
_QUANTIZATION = "Quantization per layer"


@dataclass(frozen=True)
class Outcome:
    text: str
    data: dict[str, Any]
    failure: "Refusal | None" = None
    sections: Callable[[], dict[str, list["Markup"]]] = dict
    """What the command adds to --report. It is worked out only for that."""
    warnings: Sequence[str] = ()
    """The command's own, beyond the conversion's."""
    details: Callable[[], dict[str, Any]] = dict
    """Further `data`. It is worked out only for --json."""


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(PROGRAM, version(PROGRAM))
        raise typer.Exit


def _path_option(flag: str, path: Path, what: str) -> Any:
    def show(wanted: bool) -> None:
        if wanted:
            print(path)
            raise typer.Exit

    return Option(flag, callback=show, is_eager=True, help=f"Show {what} and exit.")


def _run(
    action: Callable[["Conversion"], Outcome],
    if_refused: dict[str, Any],
    model: Annotated[
        Path,
        Argument(
            metavar="MODEL", help="An ONNX, Keras, TFLite, .pt2, TOSA or .lus file, or a SavedModel.", readable=False
        ),
    ],
    report_file: Annotated[
        Path | None, Option("--report", metavar="FILE.html", help="Write a page with the graph, memory and costs.")
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print the result as JSON.")] = False,
    version: Annotated[
        bool, Option("--version", callback=_show_version, is_eager=True, help="Show the version and exit.")
    ] = False,
    **words: Any,
) -> None:
    """Converts the model, hands it to `action` and reports. `words` are those given for the schema's options.

    `if_refused` holds further options, for a model that does not convert without them.
    """
    try:
        if report_file:
            from converter import report

            report.require_writable(report_file)
        keywords = {name: SCHEMA[name].kind.from_words(given) for name, given in words.items() if given is not None}
        try:
            conversion = converter.convert(model, **keywords)
        except converter.Refusal:
            if not if_refused:
                raise
            conversion = converter.convert(model, **keywords, **if_refused)
        result = {"manifest": conversion.manifest, "summary": conversion.summary}
        outcome = action(conversion)
        warnings = [*conversion.warnings, *outcome.warnings]
        if as_json:
            outcome = replace(outcome, data=outcome.data | outcome.details())
        if report_file:
            machine, program, sections = conversion.compiled.machine, conversion.compiled.program, outcome.sections()
            if conversion.compiled.quantized and _QUANTIZATION not in sections:
                sections |= _quantization_section(conversion, None, converter.quantization_errors(conversion))
            report.save(report.render(machine, program, conversion.summary, sections), report_file)
            text, data = f"{outcome.text}\nWrote {report_file}", outcome.data | {"report": str(report_file)}
            outcome = Outcome(text, data, outcome.failure)
    except UsageError as error:
        fail(WRONG_USAGE, str(error), as_json)
    except converter.Refusal as refusal:
        fail(FAILED, str(refusal), as_json)
    except Exception as error:
        problem = f"internal error ({type(error).__name__}: {error})"
        remedy = f"This is a bug in {PROGRAM}: please report it with the model. The Python API shows where it happens."
        fail(FAILED, f"{model}: {problem}. {remedy}", as_json)

    if as_json:
        print_json({"ok": not outcome.failure, **result, "warnings": warnings, **outcome.data})
    else:
        print(conversion.facts, outcome.text, sep="\n\n", flush=True)
    for warning in warnings:
        print(f"{PROGRAM}: warning: {model}: {warning}", file=sys.stderr)
    if outcome.failure:
        fail(FAILED, f"{model}: {outcome.failure}", as_json=False)


def _quantization_section(
    conversion: "Conversion", inputs: Any, layers: list["QuantizedLayer"]
) -> dict[str, list["Markup"]]:
    from converter.report import quantization
    from converter.validation.quantized import Origin

    return {_QUANTIZATION: quantization.section(layers, Origin.of(conversion, inputs).caveat)}


def _parameter(name: str) -> inspect.Parameter:
    """An option of the schema, as Typer reads it."""
    option = SCHEMA[name]
    flag = Option(option.flag, metavar=option.metavar or None, help=f"{option.help}.")
    kind, default = inspect.Parameter.POSITIONAL_OR_KEYWORD, False if option.kind.words is bool else None
    return inspect.Parameter(name, kind, default=default, annotation=Annotated[option.kind.words, flag])


def _command(action: Callable[..., Outcome]) -> typer.Typer:
    """A command with the options of `action`, whose first parameter is the conversion, and the shared ones.

    One of its own stands in for a shared one of that name, and reaches the conversion only as a last resort.
    """
    _, *own = inspect.signature(action).parameters.values()
    _, _, model, *shared, _ = inspect.signature(_run).parameters.values()

    def command(**values: Any) -> None:
        given = {option.name: values.pop(option.name) for option in own}
        if_refused = {name: value for name, value in given.items() if name in SCHEMA and value}
        _run(functools.partial(action, **given), if_refused, **values)

    parameters = [model, *own, *(_parameter(name) for name in SCHEMA if name not in [x.name for x in own]), *shared]
    command.__dict__["__signature__"] = inspect.Signature(parameters)
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    app = typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)
    settings = {"help_option_names": ["-h", "--help"], "max_content_width": 120}
    app.command(help=inspect.getdoc(action), context_settings=settings)(command)
    return app


def _convert(
    conversion: "Conversion",
    output: Annotated[
        str | None, Option("-o", "--output", metavar="DIR", help="Output folder. By default, named after MODEL.")
    ] = None,
    depfile: Annotated[
        Path | None, Option(metavar="FILE.d", help="Write a rule for Make or Ninja with every file that was read.")
    ] = None,
    cmake_dir: Annotated[bool, _path_option("--cmake-dir", artifacts.CMAKE_DIR, "the CMake package's folder")] = False,
    make_rules: Annotated[bool, _path_option("--make-rules", artifacts.MAKE_RULES, "the Make rules' file")] = False,
) -> Outcome:
    """Compile MODEL to C or LLVM that runs in static memory, one frame at a time with --streaming.

    \b
    Other commands, each with its own --help:
      tosa-convert check MODEL    build, run, and compare with the source runtime
      tosa-convert run MODEL      run on your .npy, .npz or .wav and save the outputs
      tosa-convert bench MODEL    time it, beside the source runtime
      tosa-convert inspect MODEL  show the graph, time axis, state and costs
      tosa-convert zoo MANIFEST   check many models and their accuracy, for CI
    """
    written = conversion.save(output, depfile=depfile)
    paths, folder = list(map(str, written)), written[-1].parent  # NAME.json comes last
    kept = [str(folder / name) for name in conversion.manifest["files"] if folder / name not in written]
    return Outcome(f"Wrote {', '.join(paths)}" + f"\nKept {', '.join(kept)}" * bool(kept), {"files": paths})


def _check(
    conversion: "Conversion",
    frames: Frames = None,
    seed: Annotated[int, Option(min=0, metavar="N", help="Seed of the random input.")] = 0,
    streams: Annotated[int, Option(min=1, metavar="N", help="Draw the random input N times, with resets between.")] = 1,
    files: Annotated[Texts, _INPUT] = None,
) -> Outcome:
    """Convert MODEL, run the code frame by frame, and compare with the source runtime on the whole sequence."""
    data: dict[str, Any] = {"inputs": _inputs(conversion, files), "frames": frames, "seed": seed, "streams": streams}
    result, failure = converter.check(conversion, **data), None
    if wrong := [comparison for comparison in result.comparisons if comparison.problem]:
        first = result.divergence
        where = f"; the first to diverge is {first.layer}, in its frame {first.frame}" if first else ""
        remedy = "Do not use this code; please report it with the model."
        if conversion.compiled.program.offloads:
            remedy = f"Make sure that each OpenCL kernel computes what its node's body says. If so: {remedy}"
        failure = converter.Refusal(f"the check failed: {wrong[0]}{where}", remedy)
    elif result.quantization and (shortfalls := result.quantization.shortfalls):
        remedy = "Calibrate on data like this, or use wider activations. --report shows the error of each layer."
        failure = converter.Refusal(f"the check failed: {shortfalls[0]}", remedy)
    layers = functools.cache(lambda: converter.quantization_errors(conversion, **data))

    def details() -> dict[str, Any]:
        checked = result.to_json()
        if result.quantization:
            checked["quantization"]["layers"] = list(map(asdict, layers()))
        return {"check": checked}

    def sections() -> dict[str, list["Markup"]]:
        from converter.report import errors
        from converter.validation.divergence import layer_errors

        found = {"Error per layer": errors.section(str(result), layer_errors(conversion, **data))}
        return found | (_quantization_section(conversion, data["inputs"], layers()) if result.quantization else {})

    return Outcome(str(replace(result, warnings=[])), {}, failure, sections, result.warnings, details)


def _run_on_data(
    conversion: "Conversion",
    files: Annotated[list[str], _INPUT],
    output: Annotated[
        Path | None, Option("-o", "--output", metavar="FILE", help=".npy, .npz or .wav. By default, NAME_outputs.npz.")
    ] = None,
    only: Annotated[Texts, Option(metavar="OUTPUT", help="Save only this output. Repeatable.")] = None,
    dequantize: Annotated[bool, Option("--dequantize", help="Save quantized outputs as real values.")] = False,
    rate: Annotated[int | None, Option(min=1, metavar="HZ", help="The sample rate of a .wav output.")] = None,
) -> Outcome:
    """Convert MODEL, run the code on your data, and save the outputs."""
    from converter.execution.running import suffix_of

    output = output or Path(f"{conversion.name}_outputs.npz")
    suffix_of(output)  # before a long run
    result = converter.run(conversion, _inputs(conversion, files) or (), dequantize=dequantize)
    path = result.save(output, only=only or None, rate=rate)
    return Outcome(f"{result}\nWrote {path}", {"run": result.to_json(), "files": [str(path)]})


def _inputs(conversion: "Conversion", files: Texts) -> tuple[Any, ...] | None:
    from converter.execution.signals import named

    names = [name for port in conversion.compiled.machine.inputs for name in port.port.names]
    return tuple(named(names, text) for text in files) if files else None


def _inspect(conversion: "Conversion") -> Outcome:
    """Show MODEL's graph, time axis, state and costs. Nothing is built or written."""
    result = converter.inspect(conversion)
    return Outcome(str(result), {"inspect": result.to_json()})


def _bench(
    conversion: "Conversion",
    frames: Frames = None,
    seconds: Annotated[float, Option(metavar="S", help="About how long to measure.")] = 2.0,
    per_layer: Annotated[bool, Option("--per-layer", help="Measure each call of a kernel, with its layer.")] = False,
    clock: Annotated[
        str | None, Option(metavar="HZ", help="The processor's clock, such as 80MHz: adds estimated milliseconds.")
    ] = None,
    frame_rate: Annotated[
        str | None, Option(metavar="HZ", help="Frames of input in a second. With --clock, adds the estimated load.")
    ] = None,
) -> Outcome:
    """Convert MODEL and time a step beside the source runtime; for a cross target, count instructions in an emulator.

    For a Cortex-M0+ (also with cortex-m0), M3, M4 or M33, also estimate cycles from Arm's published timings.
    """
    from converter.measurement.benchmark import BoardResult, bench, bench_per_layer
    from converter.measurement.profiling.results import Profile

    given: dict[str, Any] = {"frames": frames, "seconds": seconds, "clock": clock, "frame_rate": frame_rate}
    result = (bench_per_layer if per_layer else bench)(conversion, **given)

    def sections() -> dict[str, list["Markup"]]:
        from converter.report import measured

        if isinstance(result, Profile):
            return measured.sections(result.totals, result)
        layers = bench_per_layer(conversion, **given) if isinstance(result, BoardResult) else None
        return measured.sections(str(result), layers)

    return Outcome(str(result), {"bench": result.to_json()}, sections=sections, warnings=result.warnings)


_SUBCOMMANDS: dict[str, Callable[..., Outcome]] = {
    "check": _check,
    "run": _run_on_data,
    "bench": _bench,
    "inspect": _inspect,
}


def main(arguments: Sequence[str] | None = None) -> None:
    """Exits with 0 on success, 1 if the model was refused or a check failed, and 2 on wrong usage."""
    for pool in ("INTRAOP", "INTEROP"):  # TensorFlow reads these once, when it starts
        os.environ.setdefault(f"TF_NUM_{pool}_THREADS", "1")
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors == "strict":
        sys.stdout.reconfigure(errors="backslashreplace")  # names and paths may not fit the terminal's encoding
    words = list(sys.argv[1:] if arguments is None else arguments)
    if words and words[0] in _SUBCOMMANDS:
        _command(_SUBCOMMANDS[words[0]])(words[1:], prog_name=f"{PROGRAM} {words[0]}")
    elif words[:1] == ["zoo"]:
        from converter.zoo.command import app

        app(words[1:], prog_name=f"{PROGRAM} zoo")
    else:
        atexit.register(gc.freeze)  # freeing a large model's IR object by object would take seconds
        _command(_convert)(words, prog_name=PROGRAM)
