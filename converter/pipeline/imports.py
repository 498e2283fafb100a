"""`import NAME = "FILE" with OPTIONS;` in a Lustre program: a model file as a node."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import frontends
from converter.options import SCHEMA, Conflict, Options, Place, UsageError
from converter.pipeline import passes
from converter.pipeline.compiled import Quantized
from converter.pipeline.views import import_options, policy_for
from converter.pipeline.watching import watch
from frontends import dependencies
from midlevel_tosa.errors import Refusal
from reactive.embedding import ModelNode, embed

_OPTIONS = {name: option for name, option in SCHEMA.items() if Place.IMPORT in option.places}


@dataclass
class Importer:
    outer: Options
    """Those of the whole conversion. Only they can allow a model's code to run."""
    half_weights: bool = False
    """Whether any model so far wants its weights stored in 16 bits."""
    quantized: dict[str, Quantized] = field(default_factory=dict)

    def __call__(self, name: str, file: Path, keywords: Mapping[str, Any], folder: Path) -> ModelNode:
        """Files that the options name start in `folder`, that of the Lustre file."""
        try:
            return self._node(name, file, self._options(keywords, folder))
        except Refusal as refusal:
            refusal.problem, refusal.remedy = _respelt(refusal.problem, ""), _respelt(refusal.remedy)
            raise

    def _options(self, keywords: Mapping[str, Any], folder: Path) -> Options:
        for key, value in keywords.items():
            if key not in _OPTIONS:
                raise Refusal(f"{key} is no option of an import", f"Use any of {', '.join(_OPTIONS)}.")
            if not _OPTIONS[key].kind.fits(value):
                raise Refusal(f"{key} cannot be {value!r}", f"Give {_OPTIONS[key].kind.wanted}.")
        placed = {key: _OPTIONS[key].kind.in_folder(folder, value) for key, value in keywords.items()}
        try:
            return replace(self.outer, fix={}, only=()).updated(placed)
        except Conflict as conflict:
            raise Refusal(_respelt(conflict.problem, ""), conflict.remedy) from None
        except UsageError as error:
            raise Refusal(_respelt(str(error), "").rstrip("."), "Correct the import.") from None

    def _node(self, name: str, file: Path, options: Options) -> ModelNode:
        try:
            dependencies.record(file)
            model, suffix = frontends.load(file, import_options(options)), f" of {file.name}"
            watch(options, "import" + suffix, model)
            unit = passes.run(passes.MODEL_PASSES, passes.Unit(options, model, policy_for(options)), suffix)
            node = embed(unit.streamed.program, re.sub(r"\W+", "_", file.stem, flags=re.ASCII))
        except Refusal as refusal:
            refusal.file = refusal.file or str(file)
            raise
        self.half_weights |= unit.policy.half_weights
        if unit.quantized:
            self.quantized[name] = unit.quantized
        return replace(node, warnings=tuple(map(_respelt, (*model.warnings, *unit.streamed.plan.warnings))))


def _respelt(text: str, prefix: str = "the import's option ") -> str:
    """A message that names flags, for a model whose options stand in the program."""

    def option(flag: re.Match[str]) -> str:
        key = flag[1].replace("-", "_")
        return prefix + key if key in _OPTIONS else flag[0]

    return re.sub(r"(?<![\w-])--([a-z][a-z-]+)", option, text)
