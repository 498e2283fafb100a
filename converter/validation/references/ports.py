"""Matches the compiled model's ports with those of a runtime that takes and gives lists."""

from collections.abc import Collection, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import numpy as np

from converter.result import Conversion
from converter.validation.references.base import Feed, tap_name
from frontends.third_party import refusing_failures
from midlevel_tosa.ir import Array


@dataclass(frozen=True)
class SourceInput:
    names: Collection[str]  # a format may have several for one input
    dtype: Any
    shape: Sequence[int | None]


class Ports:
    def __init__(
        self,
        conversion: Conversion,
        inputs: Sequence[SourceInput],
        outputs: Sequence[str] = (),
        taps: Sequence[str] = (),
    ) -> None:
        """`taps` are the keys of the layers' results that follow the runtime's own outputs."""
        model, fixed = conversion.compiled.imported or conversion.compiled.model, conversion.options.fix
        self._constants = {i: filled(x, fixed[name]) for i, x in enumerate(inputs) for name in fixed if name in x.names}
        fed = {i: x.names for i, x in enumerate(inputs) if i not in self._constants}
        self._inputs = dict(zip(fed, _matched([port.name for port in model.inputs], [*fed.values()]), strict=True))
        ours = [port.name for port in model.outputs]
        for position, name in sorted(model.omitted.items()):
            ours.insert(position, name)
        self._outputs = _matched(ours, [[name] for name in outputs])
        self._outputs += map(tap_name, taps)

    def arguments(self, feed: Feed) -> list[Array]:
        values = self._constants | {i: feed[name] for i, name in self._inputs.items()}
        return [values[i] for i in range(len(values))]

    def results(self, values: Sequence[Array]) -> dict[str, Array]:
        return dict(zip(self._outputs, values, strict=True))


def running(runtime: str) -> AbstractContextManager[None]:
    return refusing_failures(
        f"{runtime} cannot run the model, so there is nothing to compare with",
        "Check that the model runs there with these input shapes; --frames sets the stream's length.",
    )


def _matched(ours: list[str], theirs: Sequence[Collection[str]]) -> list[str]:
    """Our names in the runtime's order: by name where every name is found, else by position."""
    found = [name for names in theirs for name in ours if name in names]
    return found if sorted(found) == sorted(ours) and len(found) == len(theirs) else ours


def filled(port: SourceInput, value: Any) -> Array:
    array = np.asarray(value, port.dtype)
    return array if array.size > 1 else np.full([dim or 1 for dim in port.shape], array.item(), array.dtype)
