"""What every source runtime offers. `check` and `bench` know them only through `Reference`."""

from collections.abc import Mapping
from typing import Protocol, TypeAlias

from midlevel_tosa.ir import Array

Feed: TypeAlias = Mapping[str, Array]
"""The inputs of one call of the source model, by name. The reference itself adds those given to --fix."""


class Reference(Protocol):
    """The source model in its own runtime, on one thread. None of our compiler takes part."""

    name: str  # the runtime and its version
    notes: list[str]  # what the user should know about how the model is run
    rounding: str | None  # why it rounds quantized values otherwise than the compiled code, if it does

    def reset(self) -> None:
        """Restarts any state that the file declares."""

    def call(self, feed: Feed) -> dict[str, Array]:
        """The outputs by name, computed as exactly as the runtime can."""

    def time(self, feed: Feed, seconds: float) -> float:
        """Nanoseconds for the fastest call seen in `seconds`, with the runtime's optimisations on."""

    def overhead(self, seconds: float) -> float:
        """What `time` gives for a model that does nothing."""


def tap_name(key: str) -> str:
    """The name of a layer's result among a call's outputs."""
    return f"layer result {key}"
