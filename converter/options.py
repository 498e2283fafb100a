"""The options of a conversion, and how the command line spells them."""

import json
import os
import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Integral
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

if TYPE_CHECKING:
    from frontends.options import ImportOptions
    from reactive.streaming import StreamOptions

MAX_THREADS = 64
MAX_FRAMES = 1 << 30  # the generated code counts them in 32 bits
EMIT_KINDS = ("c", "llvm", "obj", "mlir", "tosa", "lus", "sync")
STYLES = ("step", "automaton")
GOALS = ("speed", "size")

# With the output folder on the include path, NAME.h would hide the system header of the same name.
_SYSTEM_HEADERS = re.compile(
    "alloca|assert|complex|ctype|endian|errno|features|fenv|float|inttypes|limits|locale|malloc|math|memory|setjmp"
    "|signal|std(align|arg|bool|def|int|io|lib)|strings?|time|unistd|wchar|.*intrin|mm_malloc|arm_(acle|bf16|fp16|mve|neon)",
    re.IGNORECASE,
)
# Compilers reserve these for code or for other kinds of data.
_SECTION = re.compile(
    r"(?!\.(text|[st]?bss|tdata|noinit|note|(pre)?init_array|fini_array)(\.|$))\.?[A-Za-z_][\w.]*", re.A
)

_Value = TypeVar("_Value")
Link: TypeAlias = str | Mapping[str, Callable[..., Any]]
"""A C file, or Python functions by name."""


class UsageError(ValueError):
    """An option is wrong, whatever the model."""


@dataclass(frozen=True)
class Options:
    """`converter.convert` describes each field."""

    name: str
    emit: tuple[str, ...]
    target: str
    streaming: bool
    time_axes: dict[str | None, int]
    states: dict[str, str]
    detect_state: bool
    input_shapes: dict[str, tuple[int | str, ...]]
    fixed: dict[str, Any]
    allow_code: bool = False
    custom_objects: tuple[str | Mapping[str, object], ...] = ()
    hop: int | None = None
    continuous: bool = False
    frames_per_step: int | None = None
    reset_each_window: bool = False
    optimize: str = "speed"
    max_ram: int | None = None
    max_flash: int | None = None
    self_test: bool = False
    weights_section: str = ""
    weights: str = "float32"
    one_file: bool = False
    link: tuple[Link, ...] = ()
    max_latency: int | None = None
    threads: int = 1
    schedule: tuple[tuple[str, ...], ...] = ()
    node: str | None = None
    tuning: str = ""
    choices: Mapping[str, str] = field(default_factory=dict)
    """What the tuning file holds for this target."""
    style: str = "step"
    signature: str | None = None
    strict: bool = False

    @property
    def importing(self) -> "ImportOptions":
        from codegen.targets import resolve
        from frontends.options import ImportOptions

        ports = self.input_shapes, self.fixed, self.streaming, self.time_axes, tuple(self.states)
        spends_memory = resolve(self.target, self.optimize).spends_memory
        return ImportOptions(*ports, self.allow_code, self.custom_objects, spends_memory, self.signature)

    @property
    def stream_options(self) -> "StreamOptions":
        from reactive.streaming import StreamOptions

        return StreamOptions(
            self.streaming,
            self.time_axes,
            tuple(self.states.items()),
            self.detect_state,
            hop=int(self.hop) if self.hop else None,
            continuous=self.continuous,
            frames_per_step=int(self.frames_per_step or 1),
            reset_each_window=self.reset_each_window,
        )

    def __post_init__(self) -> None:
        from codegen.targets import NAMES

        for kind in self.emit:
            _one_of("--emit", kind, EMIT_KINDS)
        _one_of("--target", self.target, NAMES)
        _one_of("--optimize", self.optimize, GOALS)
        if self.self_test and not {"c", "obj", "llvm"} & set(self.emit):
            raise UsageError("--self-test has no code to test: add --emit c, llvm or obj.")
        if not self.emit:
            raise UsageError(f"--emit needs at least one of {', '.join(EMIT_KINDS)}.")
        _one_of("--weights", self.weights, ("float32", "float16", "int8"))
        if self.weights_section and not _SECTION.fullmatch(self.weights_section):
            raise UsageError(
                f"--weights-section {self.weights_section!r} cannot hold weights. Name a section of your own in "
                "letters, digits, '_' and '.', such as .model_weights."
            )
        for item in self.link:
            if isinstance(item, str) and not (item.endswith(".c") and os.path.isfile(item)):
                raise UsageError(f"--link {item!r} is no C file.")
        counts = {"--hop": self.hop, "--frames-per-step": self.frames_per_step}
        for flag, count in (counts | {"--max-latency": self.max_latency}).items():
            if count is not None and not (isinstance(count, Integral) and count >= 1):
                raise UsageError(f"{flag} must be a whole number of at least 1.")
        for flag, count in counts.items():
            if count and count > MAX_FRAMES:
                raise UsageError(f"{flag} is over the limit of {MAX_FRAMES} frames.")
        for flag, given in {"--time-axis": self.time_axes, "--continuous": self.continuous, **counts}.items():
            if given and not self.streaming:
                raise UsageError(f"{flag} has no meaning without --streaming.")
        if not isinstance(self.threads, Integral) or not 1 <= self.threads <= MAX_THREADS:
            raise UsageError(f"--threads must be a whole number from 1 to {MAX_THREADS}.")
        if len(self.schedule) > self.threads:
            raise UsageError(f"The schedule has {len(self.schedule)} threads: add --threads {len(self.schedule)}.")
        _one_of("--style", self.style, STYLES)
        if self.style == "automaton" and (self.threads > 1 or self.max_latency):
            raise UsageError("--style automaton goes with neither --threads nor --max-latency: choose one of them.")
        if self.threads > 1 and self.max_latency:
            raise UsageError("--threads and --max-latency do not go together: choose one of them.")
        if self.hop and self.continuous:
            raise UsageError("--hop slides a window and --continuous has none: choose one of them.")
        for name, shape in self.input_shapes.items():
            if not all(dim == "T" or (not isinstance(dim, str) and dim > 0) for dim in shape):
                raise UsageError(f"--input-shape of {name!r}: each dimension is a positive integer or T.")
        if both := sorted(self.states.keys() & self.fixed.keys()):
            raise UsageError(f"The input {both[0]!r} is given to both --state and --fix.")


def _one_of(flag: str, value: str, choices: Iterable[str]) -> None:
    if value not in choices:
        raise UsageError(f"{flag} {value!r} is not one of {', '.join(choices)}.")


def read_schedule(schedule: "str | os.PathLike[str] | Sequence[Sequence[str]]") -> tuple[tuple[str, ...], ...]:
    """A file holds a list of names for each thread, alone or under "schedule" as in NAME.json."""
    columns: Any = schedule
    if isinstance(schedule, str | os.PathLike):
        try:
            with open(schedule, "rb") as file:
                columns = json.load(file)
        except (OSError, ValueError, RecursionError) as error:
            raise UsageError(f"Cannot read the schedule {os.fspath(schedule)!r}: {error}.") from None
        columns = columns.get("schedule") if isinstance(columns, dict) else columns
    lists = (list, tuple)
    if not isinstance(columns, lists) or not all(isinstance(c, lists) and {*map(type, c)} <= {str} for c in columns):
        raise UsageError('A schedule is a list of names for each thread, such as [["encoder*"], ["decoder*"]].')
    return tuple(map(tuple, columns))


def identifier(text: str) -> str:
    """A prefix for C symbols and file names that stays as near to `text` as it can."""
    plain = "".join(char for char in unicodedata.normalize("NFKD", text) if not unicodedata.combining(char))
    name = "_".join(re.findall("[A-Za-z0-9]+", plain))
    if re.fullmatch("[A-Za-z][A-Za-z0-9_]*", text):
        name = text
    if not name[:1].isalpha() or _SYSTEM_HEADERS.fullmatch(name):
        return f"model_{name}".rstrip("_")
    return name


def parse_size(flag: str, size: int | str | None) -> int | None:
    """Bytes, from a number or from a text such as 64K or 1.5MB."""
    if size is None:
        return None
    match = re.fullmatch(r"(\d+(?:\.\d+(?= ?[KM]))?) ?(?:([KM])I?)?B?", str(size).strip().upper())
    if not match:
        raise UsageError(f"{flag} {size!r} is not a size such as 2048, 64K or 1.5M.")
    return int(float(match[1]) * {None: 1, "K": 1 << 10, "M": 1 << 20}[match[2]])


def parse_time_axes(items: Iterable[str]) -> dict[str | None, int]:
    pairs = _pairs("--time-axis", "[INPUT=]N", items, int, needs_name=False)
    return {name or None: axis for name, axis in pairs.items()}


def parse_states(items: Iterable[str]) -> dict[str, str]:
    return _pairs("--state", "IN=OUT", items, str)


def parse_input_shapes(items: Iterable[str]) -> dict[str, tuple[int | str, ...]]:
    def shape(text: str) -> tuple[int | str, ...]:
        return tuple("T" if dim.strip() == "T" else int(dim) for dim in text.split(","))

    return _pairs("--input-shape", "INPUT=1,49,40, with T for an unbounded dimension", items, shape)


def parse_fixed(items: Iterable[str]) -> dict[str, Any]:
    def numbers(text: str) -> Any:
        import numpy as np

        if "[" in text:
            value = np.array(json.loads(text.lower()))
        else:
            value = np.array([_number(part.strip().lower()) for part in text.split(",")]).squeeze()
        if value.dtype.kind not in "bif":
            raise ValueError(text)
        return value if value.ndim else value.item()

    return _pairs("--fix", "INPUT=VALUE, with a number or a list such as 1,2,3 or [[1,2],[3,4]]", items, numbers)


def _number(text: str) -> bool | int | float:
    if text in ("true", "false"):
        return text == "true"
    return int(text) if re.fullmatch(r"[-+]?\d+", text) else float(text)


def _pairs(
    flag: str, form: str, items: Iterable[str], parse: Callable[[str], _Value], needs_name: bool = True
) -> dict[str, _Value]:
    pairs = {}
    for item in items:
        name, _, text = item.rpartition("=")
        try:
            if not text or (needs_name and not name):
                raise ValueError(item)
            value = parse(text)
        except ValueError:
            raise UsageError(f"{flag} {item!r} is not of the form {form}.") from None
        if name in pairs:
            raise UsageError(f"{flag} is given twice{f' for {name!r}' if name else ''}.")
        pairs[name] = value
    return pairs
