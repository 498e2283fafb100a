"""A layer as the file describes it, one call of it, and the table of lowerings."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, Literal, TypeAlias, TypeVar

from frontends.keras import precision
from frontends.keras.provenance import MODELS, Origin, Release
from frontends.layers.tensors import convert
from midlevel_tosa.builder import Builder
from midlevel_tosa.errors import Location, Refusal, require
from midlevel_tosa.ir import BOOL, F32, Array, Value, ancestors

DAMAGED = "Save the model again with `model.save`."
SUPPLY = "Name the Python file or module that defines it with --custom-objects."
TRACE = f"If it is Keras's own, pass --allow-code, so that TensorFlow traces the model. If it is yours: {SUPPLY}"

# These settings matter only for training, or choose among implementations with one result.
_IGNORED = {
    *("name", "trainable", "dtype", "autocast", "dynamic", "batch_input_shape", "input_shape", "input_length"),
    *("seed", "dropout", "recurrent_dropout", "unit_forget_bias", "unroll", "implementation", "use_cudnn"),
    *("momentum", "synchronized", "renorm", "renorm_clipping", "renorm_momentum", "flash_attention"),
    *("build_input_shape", "num_constants"),
}
_TAKES_MASKS = "MultiHeadAttention"
_IGNORED_ENDINGS = ("_initializer", "_regularizer", "_constraint")


class NeedsTensorFlow(Refusal):
    """Only running the model shows what it computes: it has code of its own, or something that we do not read."""


@dataclass(eq=False)
class Layer:
    kind: str
    name: str
    config: dict[str, Any]
    release: Release
    """Of the Keras that wrote it. The releases differ in where a mask ends."""
    origin: Origin = Origin.UNKNOWN
    is_operation: bool = False
    """One of `keras.ops`, whose kind may also be a layer's."""
    nodes: list[Any] = field(default_factory=list)
    """Its calls, in a functional model."""
    children: list[Layer] = field(default_factory=list)
    weights: list[Array] = field(default_factory=list)
    role: str = ""
    """The parent's setting that holds it."""

    @property
    def version(self) -> int:
        return self.release[0]

    @property
    def policy(self) -> str:
        return precision.policy_name(self.config.get("dtype"))

    @property
    def location(self) -> Location:
        return Location(self.name, self.kind)

    def walk(self) -> Iterator[Layer]:
        yield self
        for child in self.children:
            yield from child.walk()


@dataclass(frozen=True)
class Tensor:
    """A value, and which of its steps count."""

    value: Value
    mask: Value | None = None
    identity: object = field(default_factory=object, compare=False)
    """Shared where Keras has one tensor. The value cannot tell, since the builder merges equal operations."""


@dataclass
class States:
    """What lasts from call to call: each stateful layer's values so far, and the arguments that they start from."""

    current: dict[Layer, list[Value]] = field(default_factory=dict)
    arguments: list[Value] = field(default_factory=list)
    mask_readers: dict[object, list[tuple[str, Value]]] = field(default_factory=dict)
    """For each masked tensor, the kind and the result of each layer that has taken it."""
    notes: dict[str, None] = field(default_factory=dict)
    warnings: dict[str, None] = field(default_factory=dict)
    policies: set[str] = field(default_factory=set)
    """The types that operators are asked to give."""
    streaming: bool = False
    is_live: bool = False
    """The file is a copy of a model in memory, whose names are known to be Keras's."""


def flatten(item: Any) -> list[Any]:
    """The leaves of a nest, in Keras's order."""
    if isinstance(item, dict):
        return flatten([item[key] for key in sorted(item)])
    return [leaf for part in item for leaf in flatten(part)] if isinstance(item, list | tuple) else [item]


class Call:
    """Keeps account of the settings, arguments and weights that a lowering has not read."""

    def __init__(self, b: Builder, layer: Layer, args: list[Any], kwargs: dict[str, Any], states: States) -> None:
        self.b, self.layer, self.args, self.states = b, layer, args, states
        self.kwargs = {key: item for key, item in kwargs.items() if any(x is not None for x in flatten(item))}
        self.all_kwargs = kwargs
        """Also those that hold nothing: to an operator, an empty list of axes is not the default."""
        self.kind, self.version = layer.kind, layer.version
        self.unread = {
            key
            for key, item in layer.config.items()
            if item is not None and key not in _IGNORED and not key.endswith(_IGNORED_ENDINGS)
        }
        self._weights = list(layer.weights)

    def child(self, layer: Layer, args: list[Any], kwargs: dict[str, Any] | None = None) -> Call:
        return Call(self.b, layer, args, kwargs or {}, self.states)

    @property
    def tensors(self) -> list[Tensor]:
        found = flatten(self.args)
        require(found and all(isinstance(item, Tensor) for item in found), "the layer takes tensors")
        return found

    @property
    def x(self) -> Value:
        require(len(self.tensors) == 1, "the layer takes one tensor")
        return self.tensors[0].value

    @property
    def real(self) -> Value:
        return convert(self.b, self.x, F32)

    def mask(self) -> Value | None:
        """The mask given in the call, or else the one that came with the first input."""
        given = flatten(self.kwargs.pop("mask", None))[0]
        return self.b.cast(given.value, BOOL) if given else self.tensors[0].mask

    def end_mask(self) -> None:
        self.states.notes[f"The mask ends at {self.layer.location}, as it does in the Keras that saved the model."] = (
            None
        )

    def __getitem__(self, key: str) -> Any:
        if key not in self.layer.config:
            raise NeedsTensorFlow(f"the layer has no setting {key!r}, unlike the one that we know by its name", TRACE)
        return self.get(key)

    def get(self, key: str, default: Any = None) -> Any:
        self.unread.discard(key)
        found = self.layer.config.get(key)
        return default if found is None else found

    def ignore(self, *keys: str) -> None:
        self.unread.difference_update(keys)

    def one_of(self, key: str, *allowed: Any) -> Any:
        """The first is the default."""
        found = self.get(key, allowed[0])
        if found not in allowed:
            raise Refusal(f"{key}={found!r} is not supported", f"Use {' or '.join(map(repr, allowed))}.")
        return found

    def sizes(self, key: str, count: int, default: Any = 1) -> list[int]:
        """One number for each axis."""
        found = self.get(key, default)
        sizes = [found] * count if isinstance(found, int) else list(found)
        require(not any(isinstance(size, float) for size in flatten(sizes)), f"{key}={found!r} must be integers")
        return sizes

    @property
    def channels_first(self) -> bool:
        return bool(self.one_of("data_format", "channels_last", "channels_first") == "channels_first")

    def array(self) -> Array:
        """The next weight."""
        if not self._weights:
            remedy = "Build the model, or call it once, before saving it."
            if self.layer.origin == Origin.LIBRARY:
                raise Refusal("the file lacks some of the layer's weights", remedy)
            raise NeedsTensorFlow(
                "the layer has fewer weights than Keras's", f"{remedy} If the layer is yours: {SUPPLY}"
            )
        return self._weights.pop(0)

    def weight(self) -> Value:
        return self.b.const(self.array(), F32)

    def weight_if(self, key: str, default: bool = True) -> Value | None:
        return self.weight() if self.get(key, default) else None

    def finish(self) -> None:
        if self.kwargs.pop("training", False):
            raise Refusal("the layer is called with training=True", "Build the model for inference without it.")
        if left := sorted({*self.unread, *self.kwargs}):
            raise NeedsTensorFlow(f"the setting {', '.join(left)} is not supported", TRACE)
        if self._weights:
            raise NeedsTensorFlow("the layer has more weights than its settings explain", TRACE)


Result: TypeAlias = Value | Tensor | Sequence[Value | Tensor]
Lower: TypeAlias = Callable[[Builder, Call], Result]
MaskRule: TypeAlias = Literal["keeps", "ends", "ends in Keras 2", "reads", "refuses"]
"""What becomes of an input's mask: passed on, ended as Keras ends it, left to the lowering, or refused."""
_Function = TypeVar("_Function", bound=Lower)

LAYERS: dict[str, tuple[Lower, MaskRule]] = {}


def lowers(*kinds: str, mask: MaskRule = "refuses") -> Callable[[_Function], _Function]:
    def register(function: _Function) -> _Function:
        LAYERS.update(dict.fromkeys(kinds, (function, mask)))
        return function

    return register


def in_1d_and_2d(*patterns: str) -> list[str]:
    return [pattern.format(f"{rank}D") for pattern in patterns for rank in (1, 2)]


def in_1d_to_3d(*patterns: str) -> list[str]:
    return [*in_1d_and_2d(*patterns), *(pattern.format("3D") for pattern in patterns)]


def _check_integer_policy(call: Call, given: list[Tensor]) -> None:
    """Under one, Keras 3 truncates float inputs, and some layers their own constants."""
    if call.layer.policy.startswith(("int", "uint", "bool")) and call.kind != "InputLayer":
        truncates = call.version == 3 and any(item.value.dtype == F32 for item in given)
        if truncates or call.kind in ("Rescaling", "Normalization"):
            problem = f"the dtype policy {call.layer.policy!r} is not supported on floats"
            raise Refusal(problem, "Give the layer the float32 policy, and cast with an operator.")


def _surviving(call: Call, item: Any, inputs: list[Value]) -> Any:
    """From Keras 3.8 on, MultiHeadAttention takes the mask off its inputs: layers that run later see none."""
    if isinstance(item, list):
        return [_surviving(call, part, inputs) for part in item]
    if not isinstance(item, Tensor) or not item.mask:
        return item
    readers = call.states.mask_readers.get(item.identity, [])
    ordered = [result for kind, result in readers if _TAKES_MASKS in (kind, call.kind)]
    if ordered and not ancestors(inputs).issuperset(ordered):
        problem = "it shares a masked input with a MultiHeadAttention, and Keras may or may not pass it the mask"
        raise Refusal(problem, "Give the attention its masks as arguments, or remove the masking.")
    return Tensor(item.value) if any(kind == _TAKES_MASKS for kind, _ in readers) else item


@contextmanager
def lowering(call: Call) -> Iterator[None]:
    """Settings and arguments have more forms than the lowerings know. One that trips them does not show damage."""
    with call.b.at(call.layer.location):
        try:
            yield
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            raise NeedsTensorFlow(f"the layer is used in a way that is not supported ({error!r})", TRACE) from error


def apply(call: Call) -> list[Tensor]:
    """Lowers one call of a layer."""
    with lowering(call):
        lower, rule = LAYERS[call.kind]
        if rule == "ends in Keras 2":
            rule = "ends" if call.version == 2 else "keeps"
        given = [item for item in flatten([call.args, call.kwargs]) if isinstance(item, Tensor)]
        _check_integer_policy(call, given)
        tracked = call.layer.release >= (3, 8) and rule != "ends" and call.kind not in (*MODELS, "InputLayer")
        if tracked:
            inputs = [item.value for item in given]
            call.args = _surviving(call, call.args, inputs)
            call.kwargs = {key: _surviving(call, item, inputs) for key, item in call.kwargs.items()}
        masked = any(isinstance(item, Tensor) and item.mask for item in flatten(call.args))
        if masked and rule == "refuses":
            raise Refusal("a mask reaches this layer, which cannot take one here", "Remove the masking before it.")
        if masked and rule == "ends" and call.kind not in ("Masking", "Embedding"):
            call.end_mask()
        mask = call.tensors[0].mask if rule == "keeps" else None
        if rule == "keeps":
            call.kwargs.pop("mask", None)
        results = flatten(lower(call.b, call))
        call.finish()
        tensors = [item if isinstance(item, Tensor) else Tensor(item, mask) for item in results]
        if rule == "keeps" and tensors[0].value is given[0].value and call.kind not in ("Rescaling", "Normalization"):
            tensors[0] = replace(tensors[0], identity=given[0].identity)  # as Dropout does, it gives its input back
        for item in given:
            if tracked and item.mask:
                call.states.mask_readers.setdefault(item.identity, []).append((call.kind, tensors[0].value))
        return tensors
