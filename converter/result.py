"""What `convert` returns."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Self

from converter.artifacts.bundle import Bundle
from converter.execution import loading
from converter.execution.linking import Linked
from converter.execution.loaded import LoadedModel
from converter.options import Options
from converter.pipeline import compile_imported, compile_program


class Conversion(Bundle):
    """A compiled model: its files, and ways to run it and to compile it again."""

    def load(self) -> LoadedModel:
        """Compiles the model in this process with LLVM's JIT. Each result has its own state, freshly reset.

        A program with NAME_open needs a C compiler too, and is opened for as long as the result lives.
        """
        return loading.load(self)

    def with_choices(self, choices: Mapping[str, str]) -> Self:
        """The same model with further choices of kernels."""
        return self._again(replace(self.options, choices={**self.options.choices, **choices})) if choices else self

    def widened(self) -> Self:
        """The same model with the source's own weights."""
        return self._again(replace(self.options, weights="float32")) if self.compiled.narrowed else self

    def _again(self, options: Options) -> Self:
        old = self.compiled
        if old.imported:
            return replace(self, options=options, compiled=compile_imported(old.imported, options))
        return replace(self, options=options, compiled=compile_program(old.streamed.program, options, old.half_weights))

    def linked(self) -> Linked:
        """The user's functions, in this process. Each result has its own copy of the C files' variables."""
        return loading.linked_functions(self)
