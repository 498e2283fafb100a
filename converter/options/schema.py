"""Every option, declared once.

The command line's flags, the keywords of `convert`, a zoo manifest's `options`, the options of a Lustre `import` and
the manual's table are all made from the fields of `Options`. The field `max_latency` is the flag --max-latency.
"""

# ruff: noqa: RUF009  `_option` gives a dataclass field

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields, replace
from enum import Flag, auto
from typing import Any, NamedTuple, Self

from codegen import targets
from converter.options import kinds
from converter.options.kinds import FLAG, Kind, Link, UsageError, count, one_of, some_of

MAX_THREADS = 64
MAX_FRAMES = 1 << 30  # the generated code counts them in 32 bits


class Place(Flag):
    """Where an option may stand, besides the command line and `convert`."""

    NONE = 0
    ZOO = auto()
    IMPORT = auto()
    """It concerns one model. In a Lustre program, it therefore follows that model's `import`."""


class Option(NamedTuple):
    kind: Kind
    metavar: str
    manual: str
    """One or two sentences of Markdown, whose links start from docs/usage.md."""
    default: Any
    places: Place
    needs: str
    """The option without which this one has no meaning."""
    name: str = ""

    @property
    def flag(self) -> str:
        return flag_of(self.name)

    @property
    def help(self) -> str:
        return re.sub(r"\[([^\]]*)\]\([^)]*\)", r"\1", self.manual).replace("`", "")


def flag_of(name: str) -> str:
    return "--" + name.replace("_", "-")


def _option(default: Any, kind: Kind, metavar: str, manual: str, places: Place = Place.ZOO, needs: str = "") -> Any:
    """A default of `dict` stands for an empty one."""
    described = {"option": Option(kind, metavar, manual, None if default is dict else default, places, needs)}
    if default is dict:
        return field(default_factory=dict, metadata=described)
    return field(default=default, metadata=described)


_MODEL = Place.ZOO | Place.IMPORT


class Conflict(UsageError):
    """Options that are each right, but do not go together."""

    def __init__(self, problem: str, remedy: str = "Choose one of them.") -> None:
        super().__init__(f"{problem}. {remedy}")
        self.problem, self.remedy = problem, remedy


@dataclass(frozen=True)
class Options:
    name: str = _option(
        "",
        kinds.IDENTIFIER,
        "NAME",
        "The prefix of every file and C symbol; by default from the model's file. It is made a C identifier: "
        "`8k-net.onnx` gives `model_8k_net`",
        Place.NONE,
    )
    emit: tuple[str, ...] = _option(
        ("c",),
        some_of("c", "llvm", "obj", "mlir", "tosa", "lus", "sync"),
        "KIND",
        "Repeatable: `c` (default), `llvm` (NAME.ll), `obj` (NAME.o, through LLVM), `mlir` and `tosa` "
        "([pure TOSA](tosa.md), as text or a flatbuffer), `lus` (the [reactive program](lustre.md#printed-programs), "
        "which converts again), `sync` (its [automata](automata.md#the-sync-level), to read)",
    )
    target: str = _option(
        "host",
        one_of(*targets.NAMES),
        "T",
        f"The [processor](targets.md): {', '.join(f'`{name}`' for name in targets.PROCESSORS)}; or a chip, such as "
        "`rp2350` or `esp32s3`. The default, `host`, has this machine's vectors, and `generic` has none",
        Place.NONE,
    )
    optimize: str = _option(
        "speed", one_of("speed", "size"), "GOAL", "`speed` (default), or `size` for less code and RAM"
    )
    weights: str = _option(
        "float32",
        one_of("float32", "float16", "int8"),
        "TYPE",
        "`float16` or `int8` [narrow a float model's weights](usage.md#narrower-weights): faster and smaller, but less "
        "exact. The default is `float32`",
        _MODEL,
    )
    quantize: str | None = _option(
        None,
        one_of("int8", "int16x8", "auto"),
        "MODE",
        "Makes a float model [all-integer](quantization.md), with int8 weights. Activations are `int8`, or 16 bits "
        "wide with `int16x8`; `auto` chooses for each layer",
        _MODEL,
    )
    calibration: tuple[Any, ...] = _option(
        (),
        kinds.DATA,
        "[INPUT=]FILE",
        "Repeatable: [typical data](quantization.md#calibration-data) as .npy, .npz or .wav, or the NAME.ranges that "
        "an earlier conversion measured",
        _MODEL,
        needs="quantize",
    )
    min_snr: float | None = _option(
        None,
        kinds.DECIBELS,
        "DB",
        "The signal-to-noise ratio that each output must reach on the calibration data. `auto` aims at 30 by default",
        _MODEL,
        needs="quantize",
    )
    integer_ports: bool = _option(
        False, FLAG, "", "The [ports](quantization.md#ports) are integers too", _MODEL, needs="quantize"
    )
    strict: bool = _option(False, FLAG, "", "Any [warning](usage.md#warnings) fails the command")

    streaming: bool = _option(
        False, FLAG, "", "One step takes [one frame](streaming.md#what-a-step-computes), not a whole sequence", _MODEL
    )
    time_axis: dict[str | None, int] = _option(
        dict,
        kinds.AXES,
        "[INPUT=]N",
        "The axis to stream over, where [detection](streaming.md#the-time-axis) picks another or none",
        _MODEL,
        needs="streaming",
    )
    hop: int | None = _option(
        None,
        count(MAX_FRAMES),
        "H",
        "Runs a model of fixed length on the window that starts at every H-th frame",
        _MODEL,
        needs="streaming",
    )
    continuous: bool = _option(
        False, FLAG, "", "Runs a model of fixed length as if that were unbounded", _MODEL, needs="streaming"
    )
    max_context: int | None = _option(
        None,
        count(MAX_FRAMES),
        "N",
        "Attention that reaches back to the stream's start keeps the last N frames",
        _MODEL,
        needs="streaming",
    )
    frames_per_step: int | None = _option(
        None, count(MAX_FRAMES), "N", "One step takes N frames", _MODEL, needs="streaming"
    )
    reset_each_window: bool = _option(
        False, FLAG, "", "Restarts the state that the file declares with each window or call", _MODEL
    )
    state: dict[str, str] = _option(
        dict, kinds.PAIRS, "IN=OUT", "Feeds an output back into an input, from zeros. Both leave the interface", _MODEL
    )
    no_state: bool = _option(
        False,
        FLAG,
        "",
        "Turns off the [detection](streaming.md#state-pairs) of such pairs, which happens under `--streaming`",
        _MODEL,
    )

    signature: str | None = _option(
        None,
        kinds.TEXT,
        "NAME",
        "Which [signature](formats.md#signatures) of a TFLite file or SavedModel to convert",
        _MODEL,
    )
    only: tuple[str, ...] = _option(
        (),
        kinds.NAMES,
        "OUTPUT",
        "Repeatable: [keeps these outputs](usage.md#leaving-outputs-out), and drops all that only the others need",
        _MODEL,
    )
    input_shape: dict[str, tuple[int | str, ...]] = _option(
        dict,
        kinds.SHAPES,
        "INPUT=1,49,40",
        "Fixes an input's free dimensions; `T` marks an unbounded one. A free batch dimension is 1 by default",
        _MODEL,
    )
    fix: dict[str, Any] = _option(
        dict,
        kinds.VALUES,
        "INPUT=VALUE",
        "Makes an input a constant: one value that fills it (`16000`, `true`), or an array of its shape (`1,2,3`, "
        "`[[1,2],[3,4]]`)",
        _MODEL,
    )
    node: str | None = _option(None, kinds.TEXT, "NAME", "The main node of a Lustre program; by default the last")
    # A Lustre program may come from anywhere, so it cannot allow code to run by itself.
    allow_code: bool = _option(
        False, FLAG, "", "Runs code that the file holds, such as a Lambda layer. Only for a file that you trust"
    )
    custom_objects: tuple[str | Mapping[str, object], ...] = _option(
        (),
        kinds.PYTHON_CODE,
        "FILE.py",
        "Repeatable: a Python file, or a module's name, that defines a Keras file's custom layers",
    )
    link: tuple[Link, ...] = _option(
        (),
        kinds.C_CODE,
        "FILE.c",
        "Repeatable: defines the [functions](usage.md#your-own-functions) that the model calls, for the commands "
        "that run it",
    )

    max_latency: int | None = _option(
        None,
        count(),
        "N",
        "[Evens out the steps' work](streaming.md#evening-out-the-steps), with outputs up to N steps later",
    )
    style: str = _option(
        "step",
        one_of("step", "automaton"),
        "S",
        "`automaton` adds a [main loop](automata.md) that calls your input, output and tick functions, and unrolls "
        "periodic clocks. The default is `step`",
    )
    threads: int = _option(1, count(MAX_THREADS), "N", "Shares each step among N [threads](threads.md)")
    schedule: tuple[tuple[str, ...], ...] = _option(
        (), kinds.SCHEDULE, "FILE.json", "Which thread runs what, as NAME.json lists it"
    )
    tune: bool = _option(
        False,
        FLAG,
        "",
        "[Measures the kernels' candidates](usage.md#tuning), and adds the best to the tuning file",
        Place.NONE,
    )
    tuning: str = _option(
        "", kinds.FILE, "FILE.json", "The measured choices to use. With `--tune`, by default tosa-tuning.json"
    )

    max_ram: int | None = _option(
        None,
        kinds.SIZE,
        "SIZE",
        "A [goal](memory.md) for state and scratch, such as `64K`. If needed, some layers run row by row. If "
        "nothing fits, it fails and gives the least that would",
    )
    max_flash: int | None = _option(
        None,
        kinds.SIZE,
        "SIZE",
        "A [goal](memory.md) for weights and code, such as `1M`. Smaller code is tried before it fails",
    )
    weights_section: str = _option(
        "", kinds.SECTION, "NAME", "The [linker section](firmware.md#placing-the-weights) for the weights"
    )
    one_file: bool = _option(
        False, FLAG, "", "Keeps a [large model's weights](usage.md#large-models) in the file of its code"
    )
    self_test: bool = _option(
        False, FLAG, "", "Adds a [function with embedded vectors](firmware.md#self-test), to run on the board"
    )
    package: str | None = _option(
        None,
        one_of("arduino", "platformio", "zephyr", "esp-idf", "pico-sdk", "cmsis-pack"),
        "KIND",
        "Writes a [library with an example](packages.md) for `arduino`, `platformio`, `zephyr`, `esp-idf`, `pico-sdk` "
        "or `cmsis-pack`",
        Place.NONE,
    )
    package_version: str = _option(
        "1.0.0", kinds.VERSION, "X.Y.Z", "The version in its manifest; by default 1.0.0", Place.NONE, needs="package"
    )

    dump_ir: Callable[[str, str], None] | None = _option(
        None,
        kinds.IR_READER,
        "",
        "Prints the IR after each [pass](architecture.md#the-passes) on standard error",
        Place.NONE,
    )
    verify_ir: bool = _option(False, FLAG, "", "Checks the IR's invariants after each pass")

    choices: Mapping[str, str] = field(default_factory=dict)
    """No option, but what the tuning file holds for this target."""
    quantizer: Callable[..., Any] | None = None
    """No option either. Quantizing has to run the model, which is for a layer above the passes."""

    def updated(self, keywords: Mapping[str, Any]) -> Self:
        """With these keywords of `convert`, of which None changes nothing. Raises UsageError."""
        given = [(SCHEMA[name], value) for name, value in keywords.items() if value is not None]
        return replace(self, **{option.name: option.kind.normalized(option.flag, value) for option, value in given})

    def has(self, option: Option) -> bool:
        """Whether it differs from its default."""
        return bool((value := getattr(self, option.name)) and value != option.default)

    def arguments(self, **given: Any) -> list[str]:
        """The command line for those that differ from their defaults. `given` holds values to show in their place."""
        words = []
        for option in filter(self.has, SCHEMA.values()):
            if option.kind.words is bool:
                words.append(option.flag)
                continue
            values = option.kind.to_words(given.get(option.name, getattr(self, option.name)))
            words += [word for value in values for word in (option.flag, value)]
        return words

    def __post_init__(self) -> None:
        for option in SCHEMA.values():
            if option.needs and self.has(option) and not self.has(SCHEMA[option.needs]):
                needed = flag_of(option.needs)
                raise Conflict(f"{option.flag} has no meaning without {needed}", f"Add {needed}.")
        if self.quantize and not self.calibration:
            raise Conflict("--quantize has to see the model run", "Give typical data with --calibration FILE.")
        if self.quantize and self.weights != "float32":
            raise Conflict("--quantize stores the weights as int8 itself, so --weights does not go with it")
        if self.self_test and not {"c", "obj", "llvm"} & set(self.emit):
            raise Conflict("--self-test has no code to test", "Add --emit c, llvm or obj.")
        if (threads := len(self.schedule)) > self.threads:
            raise Conflict(f"The schedule has {threads} threads", f"Add --threads {threads}.")
        if self.style == "automaton" and (self.threads > 1 or self.max_latency):
            raise Conflict("--style automaton goes with neither --threads nor --max-latency")
        if self.threads > 1 and self.max_latency:
            raise Conflict("--threads and --max-latency do not go together")
        if self.hop and self.continuous:
            raise Conflict("--hop slides a window and --continuous has none")
        if self.hop and self.max_context:
            raise Conflict("--hop computes attention on each whole window, so --max-context does not apply")
        if both := sorted(self.state.keys() & self.fix.keys()):
            raise Conflict(f"The input {both[0]!r} is given to both --state and --fix")


SCHEMA: dict[str, Option] = {
    item.name: item.metadata["option"]._replace(name=item.name) for item in fields(Options) if item.metadata
}
