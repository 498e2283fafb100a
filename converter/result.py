"""What `convert` returns."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Self

from converter.artifacts.bundle import Bundle
from converter.execution import loading
from converter.execution.linking import Linked
from converter.execution.loaded import LoadedModel
from converter.options import Options
from converter.pipeline import compile_imported, recompile

_PLAIN_FLOATS: dict[str, Any] = {
    **{"quantize": None, "calibration": (), "min_snr": None, "integer_ports": False},
    **{"target": "host", "emit": ("llvm",), "optimize": "size", "choices": {}, "self_test": False},
    **{"threads": 1, "schedule": (), "style": "step", "max_latency": None},
}


class Conversion(Bundle):
    """A compiled model: its files, and ways to run it and to compile it again."""

    def load(self) -> LoadedModel:
        """Compiles the model in this process with LLVM's JIT. Each result has its own state, freshly reset.

        A program with NAME_open needs a C compiler too, and is opened for as long as the result lives.
        """
        return loading.load(self)

    def with_choices(self, choices: Mapping[str, str]) -> Self:
        """The same model with further choices of kernels."""
        if not choices:
            return self
        options = replace(self.options, choices={**self.options.choices, **choices})
        return replace(self, options=options, compiled=recompile(self.compiled, options))

    def widened(self) -> Self:
        """The same model with the source's own weights.

        That of a quantized model is for this process: its target may have no room for floats, and runs none.
        """
        if self.compiled.quantized:
            return self._again(replace(self.options, **_PLAIN_FLOATS))
        return self._again(replace(self.options, weights="float32")) if self.compiled.narrowed else self

    def _again(self, options: Options) -> Self:
        assert self.compiled.imported
        return replace(self, options=options, compiled=compile_imported(self.compiled.imported, options))

    def linked(self) -> Linked:
        """The user's functions, in this process. Each result has its own copy of the C files' variables."""
        return loading.linked_functions(self)
