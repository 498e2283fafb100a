"""All that a conversion writes."""

import copy
import json
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from codegen.emit import c_constants, c_printer, header, llvm_printer, runtime
from codegen.program import Constant
from codegen.targets import stack
from converter.artifacts import budgets, edits, manifest, summary
from converter.artifacts.depfile import make_rule
from converter.artifacts.exporting import Exported, export_machine
from converter.artifacts.files import write_all
from converter.artifacts.leftovers import RANGES, is_generated, written_before
from converter.artifacts.packages import Package
from converter.artifacts.provenance import Provenance
from converter.options import Options, identifier
from converter.pipeline import Compiled, Source, recompile
from converter.pipeline.compiled import Quantized
from converter.pipeline.views import policy_for
from midlevel_tosa.errors import Refusal
from midlevel_tosa.standard.flatbuffer_writer import to_flatbuffer
from midlevel_tosa.standard.mlir_writer import to_mlir
from reactive import sync
from reactive.lus import printer as lus_printer

_SUFFIXES = {"c": ".c", "obj": ".o", "llvm": ".ll", "mlir": ".mlir", "tosa": ".tosa", "lus": ".lus"}
_SUFFIXES |= {"sync": ".sync"}
_CODE_KINDS = ("c", "obj", "llvm")  # these define the same symbols, so a build takes only the first that is emitted


def default_name(source: Source) -> str:
    return identifier(Path(os.path.abspath(source)).stem) if isinstance(source, str | os.PathLike) else "model"


@contextmanager
def naming_file(source: Source) -> Iterator[None]:
    """Adds the model's file to any refusal."""
    try:
        yield
    except Refusal as refusal:
        if not refusal.file and isinstance(source, str | os.PathLike):
            refusal.file = os.fspath(source)
        raise


@dataclass(frozen=True)
class SelfTest:
    declaration: list[str]
    source: str
    ticks: int
    nbytes: int
    """What its vectors take."""
    origin: str
    """The runtime that gave the expected values."""


@dataclass(frozen=True, eq=False, repr=False)
class Bundle:
    """A compiled model as files, with their description."""

    source: Source
    options: Options
    compiled: Compiled
    dependencies: tuple[Path, ...] = ()
    """Every file that the conversion read."""
    self_tester: Callable[[Any], SelfTest] | None = None
    """Takes this bundle, and asks a reference for expected values. Running models is for the layers above."""
    provenance: Provenance | None = None
    own_warnings: tuple[str, ...] = ()
    """Those about the options."""

    @property
    def name(self) -> str:
        return self.options.name

    @property
    def warnings(self) -> list[str]:
        """What the tool had to guess, and what is likely to surprise. Empty when all is well."""
        return [*self.compiled.warnings, *self.own_warnings, *(self._package.warnings if self._package else ())]

    def heed(self, warnings: Sequence[str]) -> None:
        """Raises `Refusal` if there are any and the conversion is strict."""
        if warnings and self.options.strict:
            listed = "".join(f"\n  {warning}" for warning in warnings)
            with naming_file(self.source):
                raise Refusal("--strict allows no warning", f"Settle each of these, or leave the flag out:{listed}")

    @property
    def manifest(self) -> dict[str, Any]:
        """The contents of NAME.json."""
        kinds = [kind for kind in _CODE_KINDS if kind in self.options.emit][:1]
        sources = [stem + _SUFFIXES[kind] for kind in kinds for stem in (self.name, *self._weight_files)]
        sources += [f"{self.name}_runtime.c"] if sources and self.compiled.program.runtime_field else []
        description = manifest.describe(
            self.compiled,
            self.name,
            sources + [f"{self.name}_self_test.c"] * self.options.self_test,
            None if "c" in self.options.emit else self._stack,
        )
        description |= {"warnings": self.warnings, "files": self._file_names, "package": None}
        description |= self._package.described(description) if self._package else {}
        description["provenance"] = self.provenance.to_json() if self.provenance else None
        return description | {"tosa": self._exported.interface} if self._exports else description

    @property
    def summary(self) -> str:
        """What a step computes, its time axis, state, latency and costs, and any warnings, in plain words."""
        return "\n".join([self.facts, *(f"  Warning {warning}" for warning in self.warnings)])

    @property
    def facts(self) -> str:
        """The summary without its warnings."""
        rows = summary.weights_and_tuning(self.compiled, self.options)
        rows += [("Budget", str(usage)) for usage in self.usages]
        rows += [("Fitted", text) for text in budgets.measures(self.compiled.program, policy_for(self.options))]
        if test := self._self_test:
            size = f"{test.ticks} tick{'s' * (test.ticks != 1)} in {test.nbytes:,} B"
            rows.append(("Test", f"{self.name}_self_test runs {size}, with expected values from {test.origin}"))
        if self._exports and self._exported.narrows:
            rows.append(("TOSA", "int64 values are exported as int32, and must fit in it"))
        rows += [("Package", self._package.summary)] if self._package else []
        return summary.describe(self.compiled, self.name, self._stack, rows)

    @cached_property
    def usages(self) -> list[budgets.Usage]:
        """What the model takes of each memory that has a budget."""
        program, options, usages = self.compiled.program, self.options, []
        if options.max_ram is not None:
            usages.append(budgets.ram(program, options.max_ram))
        if options.max_flash is not None:
            vector_bytes = self._self_test.nbytes if self._self_test else 0
            usages.append(budgets.flash(program, options.max_flash, "c" in options.emit, vector_bytes))
        return usages

    def with_room_for_self_test(self) -> Self:
        """Fitted again if the self-test's vectors, whose size only a reference tells, take it over --max-flash."""
        if not (self._self_test and any(usage.total > usage.limit for usage in self.usages)):
            return self
        return replace(self, compiled=recompile(self.compiled, self.options, self._self_test.nbytes))

    def traced_to(self, provenance: Provenance) -> Self:
        """Unlike `replace`, this keeps what has been worked out, such as the self-test's vectors."""
        traced = copy.copy(self)
        vars(traced)["provenance"] = provenance
        return traced

    def unpackaged(self) -> Self:
        """With all its files side by side, for a build of our own."""
        plain = replace(self.options, package=None, package_version=Options.package_version)
        return replace(self, options=plain) if self.options.package else self

    def files(self) -> dict[str, bytes]:
        """What `save` writes, by path within the folder."""
        with naming_file(self.source):
            program, declarations, tests = self.compiled.program, [], {}
            if test := self._self_test:
                declarations, tests = test.declaration, {f"{self.name}_self_test.c": test.source.encode()}
            origin = self.provenance.lines if self.provenance else []
            files = {
                f"{self.name}.h": header.header(program, declarations + runtime.declarations(program), origin).encode()
            }
            files |= runtime.runtime_files(program)
            for kind, suffix in _SUFFIXES.items():
                if kind in self.options.emit:
                    files[self.name + suffix] = self._emit(kind)
                    for stem, constants in self._weight_files.items() if kind in _CODE_KINDS else ():
                        files[stem + suffix] = self._emit_weights(kind, constants)
        files |= {name: quantized.ranges_file for name, quantized in self._ranges_files.items()}
        files = self._package.laid_out(files | tests) if self._package else files | tests
        return files | {f"{self.name}.json": (json.dumps(self.manifest, indent=2) + "\n").encode()}

    def save(
        self, folder: str | os.PathLike[str] | None = None, *, depfile: str | os.PathLike[str] | None = None
    ) -> list[Path]:
        """Writes all the files or none, and returns their paths. The folder is by default named after the model.

        What an earlier conversion of this name wrote there, and this one does not, is removed. Saved ranges
        never are, and those that this conversion read from that folder stay as they are. So do the files of a
        package that the user has edited, and the result does not list those.
        `depfile` gets a rule for Make or Ninja, by which the files depend on all that the conversion read.
        """
        if folder is None:
            folder = default_name(self.source)
            if Path(folder, "saved_model.pb").exists():  # the model's own folder
                folder += "_c"
        with naming_file(self.source):
            files, inputs = self.files(), {path.resolve(): path for path in self.dependencies}
            for name in self._ranges_files:
                if Path(folder, name).resolve() in inputs:
                    del files[name]
            if self._package and (edited := self._edited(Path(folder), self._package)):
                files |= self._package.archive(files | {name: Path(folder, name).read_bytes() for name in edited})
                files = {name: content for name, content in files.items() if name not in edited}
            for path in [*(Path(folder, name) for name in files), *([Path(depfile)] if depfile else [])]:
                if given := inputs.get(path.parent.resolve() / path.name):
                    raise Refusal(f"an output would replace {given}", "Choose another folder with -o.")
            stale = [
                name for name in written_before(Path(folder), self.name) if Path(folder, name).resolve() not in inputs
            ]
            beside = {}
            if depfile:
                rule = make_rule([os.path.join(folder, name) for name in files], self.dependencies)
                beside = {Path(depfile).name: rule}
                if Path(depfile).parent.resolve() != Path(folder).resolve():
                    write_all(Path(depfile).parent, beside)  # first, since old files do no harm to a new rule
                    beside = {}
            write_all(Path(folder), beside | files, [name for name in stale if name not in files])
            return [Path(folder, name) for name in files]

    def _edited(self, folder: Path, package: Package) -> list[str]:
        for path in (folder / name for name in package.code):
            if path.is_file() and not is_generated(path):
                raise edits.foreign(path)
        return edits.to_keep(folder, self.manifest, package.scaffold)

    @cached_property
    def _package(self) -> Package | None:
        if not self.options.package:
            return None
        with naming_file(self.source):
            return Package(
                self.options, self.compiled.program, [x for x in self._file_names if x.endswith((".c", ".h"))]
            )

    def _emit(self, kind: str) -> bytes:
        match kind:
            case "c":
                return c_printer.source(self.compiled.program).encode()
            case "sync":
                return sync.to_text(sync.expand(sync.to_sync(self.compiled.streamed.program))).encode()
            case "lus":
                return lus_printer.to_text(self.compiled.streamed.program).encode()
            case "mlir":
                return to_mlir(self._exported.module).encode()
            case "tosa":
                return to_flatbuffer(self._exported.module)
            case "llvm":
                return self.llvm_text.encode()
        from codegen.emit.llvm import object_code

        return object_code(self.llvm_text, self.compiled.target)

    @property
    def _file_names(self) -> list[str]:
        names = [f"{self.name}.h", *runtime.runtime_files(self.compiled.program)]
        for kind in (kind for kind in _SUFFIXES if kind in self.options.emit):
            stems = [self.name, *(self._weight_files if kind in _CODE_KINDS else ())]
            names += [stem + _SUFFIXES[kind] for stem in stems]
        return [
            *names,
            *self._ranges_files,
            *[f"{self.name}_self_test.c"] * self.options.self_test,
            f"{self.name}.json",
        ]

    @property
    def _ranges_files(self) -> dict[str, Quantized]:
        own = {f"{self.name}{RANGES}": self.compiled.quantized} if self.compiled.quantized else {}
        return own | {f"{self.name}.{name}{RANGES}": item for name, item in self.compiled.quantized_imports.items()}

    @property
    def _exports(self) -> bool:
        return bool({"mlir", "tosa"} & set(self.options.emit))

    @cached_property
    def _exported(self) -> Exported:
        with naming_file(self.source):
            return export_machine(self.compiled.machine)

    @property
    def _weight_files(self) -> dict[str, list[Constant]]:
        return {f"{self.name}_weights{i}": part for i, part in enumerate(self.compiled.program.weight_files)}

    def _emit_weights(self, kind: str, constants: list[Constant]) -> bytes:
        from codegen.emit.llvm import object_code

        if kind == "c":
            return c_constants.weights_source(self.compiled.program, constants).encode()
        text = llvm_printer.weights_module(self.compiled.program, constants)
        return text.encode() if kind == "llvm" else object_code(text, self.compiled.target)

    @cached_property
    def _stack(self) -> stack.Stack | None:
        """Known only for an object: for C and LLVM IR, the user's compiler lays out the frames."""
        target = self.compiled.target
        if "obj" not in self.options.emit or not target.stack_reader:
            return None
        from codegen.emit.llvm import assembly

        return target.stack_reader.bound(assembly(self.llvm_text, target))

    @cached_property
    def _self_test(self) -> SelfTest | None:
        if not self.options.self_test:
            return None
        assert self.self_tester
        with naming_file(self.source):
            return self.self_tester(self)

    @cached_property
    def llvm_text(self) -> str:
        return llvm_printer.module(self.compiled.program)
