"""`convert`, and the object that it returns."""

import json
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from codegen import c_constants, c_printer, header, llvm_printer, runtime, stack
from codegen.program import Constant
from converter import manifest, summary, tuning_file
from converter.depfile import make_rule
from converter.exporting import Exported, export_machine
from converter.files import write_all
from converter.firmware import budgets
from converter.leftovers import written_before
from converter.linking import Linked
from converter.loaded import LoadedModel, require_runnable
from converter.options import Link, Options, identifier, parse_size, read_schedule
from converter.pipeline import Compiled, Source, compile_imported, compile_model, compile_program, target_for
from frontends import dependencies
from midlevel_tosa.errors import Refusal
from midlevel_tosa.standard.flatbuffer_writer import to_flatbuffer
from midlevel_tosa.standard.mlir_writer import to_mlir
from reactive import printer as lus_printer
from reactive import sync

if TYPE_CHECKING:
    from converter.firmware.vectors import Vectors

_Objects: TypeAlias = str | os.PathLike[str] | Mapping[str, object]
_SUFFIXES = {"c": ".c", "obj": ".o", "llvm": ".ll", "mlir": ".mlir", "tosa": ".tosa", "lus": ".lus"}
_SUFFIXES |= {"sync": ".sync"}
_CODE_KINDS = ("c", "obj", "llvm")  # these define the same symbols, so a build takes only the first that is emitted


def convert(
    path_or_model: Source,
    *,
    name: str | None = None,
    emit: str | Sequence[str] = "c",
    target: str = "host",
    optimize: str = "speed",
    max_ram: int | str | None = None,
    max_flash: int | str | None = None,
    self_test: bool = False,
    weights_section: str = "",
    weights: str = "float32",
    one_file: bool = False,
    tune: bool = False,
    tuning: str | os.PathLike[str] | None = None,
    node: str | None = None,
    signature: str | None = None,
    streaming: bool = False,
    time_axis: int | Mapping[Any, int] | None = None,
    hop: int | None = None,
    continuous: bool = False,
    frames_per_step: int | None = None,
    reset_each_window: bool = False,
    max_latency: int | None = None,
    style: str = "step",
    threads: int = 1,
    schedule: str | os.PathLike[str] | Sequence[Sequence[str]] = (),
    state: Mapping[str, str] | None = None,
    no_state: bool = False,
    input_shape: Mapping[str, Sequence[int | str]] | None = None,
    fix: Mapping[str, Any] | None = None,
    allow_code: bool = False,
    custom_objects: _Objects | Sequence[_Objects] = (),
    link: Link | os.PathLike[str] | Sequence[Link | os.PathLike[str]] = (),
    strict: bool = False,
    verify_ir: bool = False,
    dump_ir: Callable[[str, str], None] | None = None,
) -> "Conversion":
    """Compiles a model file, a .lus file, a SavedModel, an `onnx.ModelProto` or a `keras.Model`. Writes nothing.

    The keywords are the command line's options.

    name: the prefix of every file and C symbol; by default, from the file's name.
    emit: what `save` writes beside NAME.h and NAME.json: any of "c", "llvm", "obj", "mlir", "tosa", "lus", "sync".
    target: the processor to generate code for.
    optimize: "speed", or "size" for less code and RAM.
    max_ram, max_flash: refuse a model that takes more; bytes, or a text such as "64K".
    self_test: adds NAME_self_test.c, with vectors from the model's own runtime.
    weights_section: the linker section for the weights; by default, that of other constants.
    weights: "float16" or "int8" store a float model's weights in fewer bits, which changes its results a little.
    one_file: keeps even a large model's weights in the same file as its code.
    tune: measures the kernels that the tuning file does not cover, and adds them to it. Only this writes a file.
    tuning: the file of measured choices to use; with `tune`, by default tosa-tuning.json.
    node: the main node of a Lustre program; by default, the last.
    signature: which signature of a TFLite file or a SavedModel; by default serving_default, else the first.
    streaming: one step takes one frame, not a whole sequence.
    time_axis: overrides detection: one axis for any input, or {input: axis}.
    hop: runs a model of fixed length on the window that starts at every `hop`-th frame.
    continuous: runs a model of fixed length as if that were unbounded.
    frames_per_step: how many frames one step takes; by default, one.
    reset_each_window: restarts the state that the file declares with each window or call.
    max_latency: lets outputs come up to this many steps later, so that busy steps can leave work to quiet ones.
    style: "step", or "automaton" for code that is unrolled over its clocks' period and has the main loop NAME_run.
    threads: how many share each step, between NAME_open and NAME_close.
    schedule: for each thread, names or patterns of the layers or equations that it runs; or a JSON file of those.
    state: {input: output} pairs to feed back, from zeros. `no_state` turns their detection off.
    input_shape: {input: dimensions}, where "T" marks an unbounded one.
    fix: {input: value} for inputs that become constants.
    allow_code: lets code that the file holds, such as a Lambda layer, run in TensorFlow.
    custom_objects: what defines a Keras file's custom layers: Python files, module names, or {name: object}.
    link: what defines the functions that the model calls, to run it: C files, or {name: callable}.
    strict: any warning is a `Refusal`, here and in `check` and `run`.
    verify_ir: checks the IR's invariants after each pass.
    dump_ir: is called with each pass's name and the text of the IR after it.

    Raises `Refusal` if the model cannot be compiled, and `UsageError` if an option is wrong.
    """
    if isinstance(custom_objects, str | os.PathLike | Mapping):
        custom_objects = [custom_objects]
    if isinstance(link, str | os.PathLike | Mapping):
        link = [link]
    options = Options(
        name=identifier(name) if name else default_name(path_or_model),
        emit=(emit,) if isinstance(emit, str) else tuple(emit),
        target=target,
        optimize=optimize,
        max_ram=parse_size("--max-ram", max_ram),
        max_flash=parse_size("--max-flash", max_flash),
        self_test=self_test,
        weights_section=weights_section,
        weights=weights,
        one_file=one_file,
        tuning=os.fspath(tuning or (tuning_file.DEFAULT_FILE if tune else "")),
        node=node,
        signature=signature,
        strict=strict,
        streaming=streaming,
        time_axes={None: time_axis} if isinstance(time_axis, int) else dict(time_axis or {}),
        hop=hop,
        continuous=continuous,
        frames_per_step=frames_per_step,
        reset_each_window=reset_each_window,
        max_latency=max_latency,
        style=style,
        threads=threads,
        schedule=read_schedule(schedule),
        states=dict(state or {}),
        detect_state=not no_state,
        input_shapes={key: tuple(shape) for key, shape in (input_shape or {}).items()},
        fixed=dict(fix or {}),
        allow_code=allow_code,
        custom_objects=tuple(item if isinstance(item, Mapping) else os.fspath(item) for item in custom_objects),
        link=tuple(item if isinstance(item, Mapping) else os.fspath(item) for item in link),
    )
    if options.tuning:
        options = replace(options, choices=tuning_file.read_choices(Path(options.tuning), target_for(options), tune))
    with naming_file(path_or_model):
        with dependencies.recording() as read:
            for given in (path_or_model, options.tuning, schedule, *options.link):
                if isinstance(given, str | os.PathLike):
                    dependencies.record(given)
            compiled = compile_model(path_or_model, options, verify_ir, dump_ir)
        conversion = Conversion(path_or_model, options, compiled, tuple(read))
        conversion.heed(conversion.warnings)
        found = {}
        if tune:
            from converter import tuning as tuner

            found = tuner.tune(conversion)
            conversion = conversion.with_choices(found)
        budgets.enforce(conversion.usages)
        if tune and (found or not os.path.exists(options.tuning)):
            tuning_file.add_choices(Path(options.tuning), conversion.compiled.target, found)
    return conversion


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


@dataclass(frozen=True, eq=False, repr=False)
class Conversion:
    """A compiled model."""

    source: Source
    options: Options
    compiled: Compiled
    dependencies: tuple[Path, ...] = ()
    """Every file that the conversion read."""

    @property
    def name(self) -> str:
        return self.options.name

    @property
    def warnings(self) -> list[str]:
        """What the tool had to guess, and what is likely to surprise. Empty when all is well."""
        return self.compiled.warnings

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
        description["files"] = self._file_names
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
        if vectors := self._vectors:
            size = f"{vectors.ticks} tick{'s' * (vectors.ticks != 1)} in {vectors.nbytes:,} B"
            rows.append(("Test", f"{self.name}_self_test runs {size}, with expected values from {vectors.origin}"))
        if self._exports and self._exported.narrows:
            rows.append(("TOSA", "int64 values are exported as int32, and must fit in it"))
        return summary.describe(self.compiled, self.name, self._stack, rows)

    @cached_property
    def usages(self) -> list[budgets.Usage]:
        """What the model takes of each memory that has a budget."""
        program, options, usages = self.compiled.program, self.options, []
        if options.max_ram is not None:
            usages.append(budgets.ram(program, options.max_ram))
        if options.max_flash is not None:
            vector_bytes = self._vectors.nbytes if self._vectors else 0
            usages.append(
                budgets.flash(program, options.max_flash, self._emit("obj"), "c" in options.emit, vector_bytes)
            )
        return usages

    def files(self) -> dict[str, bytes]:
        """What `save` writes, by file name."""
        with naming_file(self.source):
            program, declarations, tests = self.compiled.program, [], {}
            if self._vectors:
                from converter.firmware import self_test

                declarations = self_test.declaration(program)
                tests[f"{self.name}_self_test.c"] = self_test.source(program, self._vectors).encode()
            files = {f"{self.name}.h": header.header(program, declarations + runtime.declarations(program)).encode()}
            files |= runtime.runtime_files(program)
            for kind, suffix in _SUFFIXES.items():
                if kind in self.options.emit:
                    files[self.name + suffix] = self._emit(kind)
                    for stem, constants in self._weight_files.items() if kind in _CODE_KINDS else ():
                        files[stem + suffix] = self._emit_weights(kind, constants)
        return files | tests | {f"{self.name}.json": (json.dumps(self.manifest, indent=2) + "\n").encode()}

    def save(
        self, folder: str | os.PathLike[str] | None = None, *, depfile: str | os.PathLike[str] | None = None
    ) -> list[Path]:
        """Writes all the files or none, and returns their paths. The folder is by default named after the model.

        What an earlier conversion of this name wrote there, and this one does not, is removed.
        `depfile` gets a rule for Make or Ninja, by which the files depend on all that the conversion read.
        """
        if folder is None:
            folder = default_name(self.source)
            if Path(folder, "saved_model.pb").exists():  # the model's own folder
                folder += "_c"
        with naming_file(self.source):
            files, inputs = self.files(), {path.resolve(): path for path in self.dependencies}
            for path in [*(Path(folder, name) for name in files), *([Path(depfile)] if depfile else [])]:
                if given := inputs.get(path.parent.resolve() / path.name):
                    raise Refusal(f"an output would replace {given}", "Choose another folder with -o.")
            stale = [path.name for path in written_before(Path(folder), self.name) if path.resolve() not in inputs]
            beside = {}
            if depfile:
                rule = make_rule([os.path.join(folder, name) for name in files], self.dependencies)
                beside = {Path(depfile).name: rule}
                if Path(depfile).parent.resolve() != Path(folder).resolve():
                    write_all(Path(depfile).parent, beside)  # first, since old files do no harm to a new rule
                    beside = {}
            written = write_all(Path(folder), beside | files, [name for name in stale if name not in files])
            return [path for path in written if path.name in files]

    def load(self) -> LoadedModel:
        """Compiles the model in this process with LLVM's JIT. Each result has its own state, freshly reset.

        A program with NAME_open needs a C compiler too, and is opened for as long as the result lives.
        """
        from codegen.llvm import Jit
        from converter.runners.host import compile_c

        with naming_file(self.source):
            if self.compiled.program.runtime_field:
                return compile_c(replace(self, options=replace(self.options, emit=("obj",))))
            require_runnable(self.compiled.target)
            program, linked = self.compiled.program, self.linked()
            code = Jit(self._llvm_text, program.target, program.external.values(), linked.addresses)
            return LoadedModel(self.name, self.compiled, code, linked)

    def with_choices(self, choices: Mapping[str, str]) -> "Conversion":
        """The same model with further choices of kernels."""
        return self._again(replace(self.options, choices={**self.options.choices, **choices})) if choices else self

    def widened(self) -> "Conversion":
        """The same model with the source's own weights."""
        return self._again(replace(self.options, weights="float32")) if self.compiled.narrowed else self

    def _again(self, options: Options) -> "Conversion":
        if not self.compiled.imported:
            return replace(self, options=options, compiled=compile_program(self.compiled.streamed.program, options))
        return replace(self, options=options, compiled=compile_imported(self.compiled.imported, options))

    def linked(self) -> Linked:
        """The user's functions, in this process. Each result has its own copy of the C files' variables."""
        return Linked(self.compiled.program, self.options.link)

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
                return self._llvm_text.encode()
        from codegen.llvm import object_code

        return object_code(self._llvm_text, self.compiled.target)

    @property
    def _file_names(self) -> list[str]:
        names = [f"{self.name}.h", *runtime.runtime_files(self.compiled.program)]
        for kind in (kind for kind in _SUFFIXES if kind in self.options.emit):
            stems = [self.name, *(self._weight_files if kind in _CODE_KINDS else ())]
            names += [stem + _SUFFIXES[kind] for stem in stems]
        return [*names, *[f"{self.name}_self_test.c"] * self.options.self_test, f"{self.name}.json"]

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
        from codegen.llvm import object_code

        if kind == "c":
            return c_constants.weights_source(self.compiled.program, constants).encode()
        text = llvm_printer.weights_module(self.compiled.program, constants)
        return text.encode() if kind == "llvm" else object_code(text, self.compiled.target)

    @cached_property
    def _stack(self) -> stack.Stack | None:
        """Known only for an object: for C and LLVM IR, the user's compiler lays out the frames."""
        target = self.compiled.target
        if "obj" not in self.options.emit or not stack.is_readable(target.triple):
            return None
        from codegen.llvm import assembly

        return stack.bound(assembly(self._llvm_text, target))

    @cached_property
    def _vectors(self) -> "Vectors | None":
        if not self.options.self_test:
            return None
        from converter.firmware.vectors import make_vectors

        with naming_file(self.source):
            return make_vectors(self)

    @cached_property
    def _llvm_text(self) -> str:
        return llvm_printer.module(self.compiled.program)
