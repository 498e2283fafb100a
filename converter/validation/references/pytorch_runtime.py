"""PyTorch as the reference. It runs the user's own module or program, so the export to ONNX is checked too."""

from functools import partial
from typing import Any

from converter.execution.timing import fastest_call_ns
from converter.pipeline.views import import_options
from converter.result import Conversion
from converter.validation.references.base import Feed
from converter.validation.references.ports import SourceInput, filled, running
from frontends.pytorch.opening import function_of
from midlevel_tosa.ir import Array


class PyTorchRuntime:
    rounding: str | None = None

    def __init__(self, conversion: Conversion) -> None:
        self._function = function_of(conversion.source, import_options(conversion.options))
        import torch

        self.name, self.notes = f"PyTorch {torch.__version__}", list[str]()
        # An input that nothing reads may have left the interface. It keeps its example.
        self._held = self._function.examples
        for name, value in conversion.options.fix.items():
            example, free = self._held[name], self._function.free_axes.get(name, {})
            shape = [None if axis in free else size for axis, size in enumerate(example.shape)]
            self._held[name] = filled(SourceInput([name], example.dtype, shape), value)

    def reset(self) -> None:
        """A model that keeps state between calls is not converted."""

    def call(self, feed: Feed) -> dict[str, Array]:
        with running(self.name):
            return self._function.call({**self._held, **feed})

    def time(self, feed: Feed, seconds: float) -> float:
        function = self._function
        args, kwargs = function.arguments(function.tensors({**self._held, **feed}))
        with running(self.name), function.inference():
            return _time(partial(function.module, *args, **kwargs), seconds)

    def overhead(self, seconds: float) -> float:
        import torch

        return _time(partial(torch.nn.Identity(), torch.zeros(1)), seconds)


def _time(call: Any, seconds: float) -> float:
    import torch

    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        return fastest_call_ns(call, seconds)
    finally:
        torch.set_num_threads(threads)
