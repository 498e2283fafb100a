"""Our own interpreter as a reference, for a model that no other runtime can run."""

from converter.execution.timing import fastest_call_ns
from converter.result import Conversion
from converter.validation.references.base import Feed
from midlevel_tosa.dims import Length
from midlevel_tosa.interpreter import run
from midlevel_tosa.ir import Array
from midlevel_tosa.ops import custom
from midlevel_tosa.rewrite import with_length


class Interpreted:
    """The imported graph on whole sequences. Neither streaming nor code generation takes part."""

    name = "tosa-convert's NumPy interpreter"
    rounding: str | None = None

    def __init__(self, conversion: Conversion) -> None:
        self._model, self.notes = conversion.compiled.model, list[str]()
        self._functions = conversion.linked().functions
        if conversion.compiled.narrowed:
            self.name += f" with {conversion.options.weights} weights"
        self.reset()

    def reset(self) -> None:
        self._variables = [variable.initial for variable in self._model.variables]

    def call(self, feed: Feed) -> dict[str, Array]:
        model, graph = self._model, self._model.graph
        inputs = [feed[port.name] for port in model.inputs]
        lengths = [
            size
            for argument, array in zip(graph.arguments, inputs, strict=False)
            for dim, size in zip(argument.shape, array.shape, strict=True)
            if isinstance(dim, Length)
        ]
        with custom.defined(self._functions):
            results = run(with_length(graph, lengths[0]) if lengths else graph, [*inputs, *self._variables])
        self._variables = results[len(model.outputs) :]
        return {port.name: result for port, result in zip(model.outputs, results, strict=False)}

    def time(self, feed: Feed, seconds: float) -> float:
        return fastest_call_ns(lambda: self.call(feed), seconds)

    def overhead(self, seconds: float) -> float:
        return 0.0
