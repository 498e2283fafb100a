"""The pass `quantize`: measures the float program on the user's data, makes the integer one, and compares the two."""

from collections.abc import Iterator
from pathlib import Path

from converter.calibration import data, ranges_file, widths
from converter.calibration.calibrating import Calibration
from converter.calibration.ranges_file import Measured, Outcome
from converter.options import Options, UsageError
from converter.pipeline.compiled import Quantized
from frontends import dependencies
from midlevel_tosa.errors import Refusal
from midlevel_tosa.quantization.statistics import Survey
from reactive.quantizing import Integer, survey, to_integers
from reactive.streaming import Streamed

DEFAULT_SNR = 30.0
_POOR_SNR = 10.0
_REPORT = "--report shows the error of each layer."


def quantize(streamed: Streamed, options: Options) -> Quantized:
    program, found = streamed.program, survey(streamed.program)
    _require_quantizable(found)
    integer, notes = None, []
    if any(map(ranges_file.is_ranges_file, options.calibration)):
        measured = _saved(options)
        outcome = measured.outcomes.get(_mode(options)) or _plain(found, options)
    else:
        given = data.read(streamed, options.calibration)
        calibration, notes = Calibration(streamed, found, given, options.integer_ports), given.notes
        if options.quantize == "auto":
            outcome = widths.narrowest(found, calibration.statistics, _least_snr(options), calibration.measure)
        else:
            plain = _plain(found, options)
            outcome = calibration.measure(plain.widths, plain.default)
        measured = Measured(calibration.statistics, given.ticks, given.warnings, {_mode(options): outcome})
        integer = calibration.latest[1] if calibration.latest and calibration.latest[0] is outcome else None
    chosen = outcome.widths, outcome.default, options.integer_ports
    integer = integer or to_integers(program, found, measured.statistics, *chosen)
    warnings = [*measured.warnings, *_judged(outcome, options), *_saturating_ports(integer, options)]
    saved = ranges_file.to_bytes(measured)
    return Quantized(integer, program, outcome.snr, measured.ticks, saved, notes, warnings, str(options.quantize))


def _require_quantizable(found: Survey) -> None:
    if not any(x.op for x in found.flow.values):
        raise Refusal("the model has no float arithmetic to quantize", "Leave out --quantize.")
    for op in (op for op in found.flow.ops if op.name == "custom"):
        raise Refusal(
            "it calls a function of your own, which has no integer form", "Leave out --quantize.", op.location
        )


def _least_snr(options: Options) -> float:
    """0 if none is asked for."""
    return options.min_snr or DEFAULT_SNR * (options.quantize == "auto")


def _mode(options: Options) -> str:
    """The options on which an outcome depends."""
    aim = f" --min-snr {_least_snr(options):g}" * (options.quantize == "auto")
    return f"--quantize {options.quantize}{aim}{' --integer-ports' * options.integer_ports}"


def _plain(found: Survey, options: Options) -> Outcome:
    bits = 8 if options.quantize == "int8" else 16
    return Outcome(dict.fromkeys((layer.key for layer in found.layers), bits), bits, {})


def _saved(options: Options) -> Measured:
    file, *others = options.calibration
    if others:
        raise UsageError("--calibration takes either data or one file of saved ranges.")
    dependencies.record(file)
    measured = ranges_file.read(Path(file))
    if _least_snr(options) and _mode(options) not in measured.outcomes:
        problem = f"the saved ranges know the SNR only of {' and '.join(measured.outcomes)}, not of {_mode(options)}"
        raise Refusal(problem, "Calibrate with the data, or convert with those options.")
    return measured


def _judged(outcome: Outcome, options: Options) -> Iterator[str]:
    least, wider = _least_snr(options), "Try --quantize int16x8. " * (options.quantize == "int8")
    for name, snr in outcome.snr.items():
        reached = f"the output {name!r} has an SNR of {snr:.1f} dB on the calibration data"
        if least and snr < least:
            widest = ", even with 16 bits for all activations" * (options.quantize == "auto")
            raise Refusal(
                f"{reached}{widest}, which is less than {least:g}", f"{wider}With a lower --min-snr, {_REPORT}"
            )
        if not least and snr < _POOR_SNR:
            yield f"Quantized, {reached}. {wider}{_REPORT}"


def _saturating_ports(integer: Integer, options: Options) -> Iterator[str]:
    flow = integer.storage.flow
    for port, x in zip(integer.program.outputs, flow.graph.results, strict=False):
        if options.integer_ports and flow.growth.get(x, 0) > 0:
            yield (
                f"The output {port.port.label!r} grows with the stream, so as an integer it saturates on one that is "
                "longer than the calibration's. Leave out --integer-ports."
            )
