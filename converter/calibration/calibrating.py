"""Runs the float program on the user's data, and integer programs beside it."""

from functools import cached_property

from converter.calibration.comparing import as_given, output_snr
from converter.calibration.data import Data
from converter.calibration.ranges_file import Outcome
from converter.calibration.running import Recording, Runner
from midlevel_tosa.errors import Refusal
from midlevel_tosa.ir import F32, Array
from midlevel_tosa.quantization.statistics import Observer, Statistics, Survey
from reactive.quantizing import Integer, to_integers
from reactive.quantizing.probes import probe
from reactive.streaming import Streamed

_COMPARED_TICKS = 8000
_SETTLING_TICKS = 8000


class Calibration:
    def __init__(self, streamed: Streamed, survey: Survey, data: Data, integer_ports: bool) -> None:
        self._program, self._survey, self._data, self._integer_ports = streamed.program, survey, data, integer_ports
        self._runner = Runner(probe(self._program, survey.flow.graph, survey.keys))
        self._excerpt = data.excerpt(_COMPARED_TICKS, 4 * (streamed.plan.window or 1))
        self.latest: tuple[Outcome, Integer] | None = None

    @cached_property
    def statistics(self) -> Statistics:
        from rich.console import Console
        from rich.progress import Progress

        observer, console = Observer(self._survey, self._data.ticks), Console(stderr=True)
        with Progress(console=console, transient=True, disable=not console.is_terminal) as bar:
            task = bar.add_task("Calibrating", total=self._data.ticks)
            for rows in self._runner.rows(self._data.streams, lambda ticks: bar.advance(task, ticks)):
                observer.add(self._runner.probe.samples(rows), len(rows))
            for rows in self._runner.rows(self._settling()):
                observer.add(self._runner.probe.samples(rows), 0)
        statistics = observer.statistics()
        if idle := next((layer for layer in self._survey.layers if not statistics.layers[layer.key].rows), None):
            problem = "it never ran on the calibration data, or got only NaN and infinity"
            raise Refusal(problem, "Give longer or more varied data with --calibration.", idle.ops[0].location)
        return statistics

    def _settling(self) -> list[Recording]:
        """A gated state may still be growing when a short recording ends. A long stream shows where it settles."""
        may_grow = any(x.lasts and not x.is_blend and not x.is_endless_sum for x in self._survey.flow.cycles)
        ticks = min(_SETTLING_TICKS, self._program.pacing.max_frames or _SETTLING_TICKS)
        return [self._data.looped(ticks)] if may_grow and max(len(x[0]) for x in self._data.streams) < ticks else []

    @cached_property
    def _expected(self) -> list[Array]:
        return self._runner.outputs(self._excerpt)

    def measure(self, widths: dict[str, int], default: int) -> Outcome:
        integer = to_integers(self._program, self._survey, self.statistics, widths, default, self._integer_ports)
        given = Runner(probe(integer.program, integer.graph, ())).outputs(
            as_given(integer.program.inputs, self._excerpt)
        )
        ratios = map(output_snr, integer.program.outputs, given, self._expected)
        pairs = zip(self._program.outputs, ratios, strict=True)
        snr = {port.port.label: ratio for port, ratio in pairs if port.type.dtype == F32 and ratio is not None}
        self.latest = Outcome(widths, default, snr), integer
        return self.latest[0]
