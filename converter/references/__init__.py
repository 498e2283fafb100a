"""The runtimes that say what a source model computes. `check` and `bench` know them only through `Reference`."""

from collections.abc import Mapping
from typing import Protocol, TypeAlias

from converter.conversion import Conversion
from midlevel_tosa.ir import Array

Feed: TypeAlias = Mapping[str, Array]
"""The inputs of one call of the source model, by name. The reference itself adds those given to --fix."""


class Reference(Protocol):
    """The source model in its own runtime, on one thread. None of our compiler takes part."""

    name: str  # the runtime and its version

    def reset(self) -> None:
        """Restarts any state that the file declares."""

    def call(self, feed: Feed) -> dict[str, Array]:
        """The outputs by name, computed as exactly as the runtime can."""

    def time(self, feed: Feed, seconds: float) -> float:
        """Nanoseconds for the fastest call seen in `seconds`, with the runtime's optimisations on."""

    def overhead(self, seconds: float) -> float:
        """What `time` gives for a model that does nothing."""


def reference_for(conversion: Conversion) -> Reference:
    from converter.references.onnx_runtime import OnnxRuntime

    return OnnxRuntime(conversion.source, conversion.options)
