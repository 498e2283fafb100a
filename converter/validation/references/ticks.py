"""The tick interpreter as the reference for a Lustre program."""

from converter.execution.timing import fastest_call_ns
from converter.result import Conversion
from converter.validation.references import kernels
from converter.validation.references.base import Feed
from midlevel_tosa.ir import Array
from midlevel_tosa.ops import custom
from reactive.lus.interpreter import ProgramInterpreter


class TickInterpreter:
    """The program as it was read. Neither the normal form, scheduling nor code generation takes part."""

    name = "tosa-convert's tick interpreter"
    rounding: str | None = None

    def __init__(self, conversion: Conversion) -> None:
        self._program, self.notes = conversion.compiled.streamed.program, kernels.notes(conversion)
        self._interpreter = ProgramInterpreter(self._program)
        self._functions = dict(conversion.linked().functions)
        self._functions[custom.KERNELS] = kernels.KernelsAlone(conversion.options)

    def reset(self) -> None:
        self._interpreter.reset()

    def call(self, feed: Feed) -> dict[str, Array]:
        """One tick. An absent output is left out."""
        with custom.defined(self._functions):
            results = self._interpreter.step([feed[item.port.name] for item in self._program.inputs])
        return self._named(results)

    def flush(self) -> list[dict[str, Array]]:
        """Only a printed model can have outputs left at the end of its stream."""
        with custom.defined(self._functions):
            return [self._named(results) for results in self._interpreter.flush()]

    def _named(self, results: list[Array | None]) -> dict[str, Array]:
        return {item.port.name: x for item, x in zip(self._program.outputs, results, strict=True) if x is not None}

    def time(self, feed: Feed, seconds: float) -> float:
        return fastest_call_ns(lambda: self.call(feed), seconds)

    def overhead(self, seconds: float) -> float:
        return 0.0
