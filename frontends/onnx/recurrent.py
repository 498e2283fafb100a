"""ONNX's LSTM, GRU and RNN."""

from collections.abc import Callable

from frontends.layers import activations, recurrent
from frontends.layers.activations import Activation
from frontends.layers.tensors import arange, split_evenly
from frontends.onnx.elementwise import ACTIVATIONS
from frontends.onnx.node import OnnxNode, lowers
from midlevel_tosa.builder import Builder
from midlevel_tosa.errors import Refusal, require
from midlevel_tosa.ir import TensorType, Value

_GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
_DEFAULT_FUNCTIONS = {"RNN": ["Tanh"], "GRU": ["Sigmoid", "Tanh"], "LSTM": ["Sigmoid", "Tanh", "Tanh"]}
_SHARED = ("Relu", "LeakyRelu", "ThresholdedRelu", "HardSigmoid", "Elu", "Softsign", "Softplus")
_FUNCTIONS: dict[str, tuple[Callable[..., Value], dict[str, float]]] = {
    "sigmoid": (activations.sigmoid, {}),
    "tanh": (activations.tanh, {}),
    "affine": (activations.affine, {"alpha": 1.0, "beta": 0.0}),
    "scaledtanh": (activations.scaled_tanh, {"alpha": 1.0, "beta": 1.0}),
    **{name.lower(): ACTIVATIONS[name] for name in _SHARED},
}


def _functions(node: OnnxNode, directions: int) -> list[list[Activation]]:
    """Each direction's activations. Those that have parameters take them from the two lists, in turn."""
    count = len(_DEFAULT_FUNCTIONS[node.kind])
    names = node.get("activations", []) or _DEFAULT_FUNCTIONS[node.kind] * directions
    require(len(names) >= count * directions, f"it needs {count * directions} activations")
    given = {key: iter(node.get(f"activation_{key}", [])) for key in ("alpha", "beta")}

    def bind(name: str) -> Activation:
        if name.lower() not in _FUNCTIONS:
            raise Refusal(f"the activation {name!r} is not supported", f"Use one of: {', '.join(_FUNCTIONS)}.")
        function, defaults = _FUNCTIONS[name.lower()]
        parameters = [next(given[key], default) for key, default in defaults.items()]
        return lambda b, x: function(b, x, *parameters)

    return [[bind(name) for name in names[i * count : (i + 1) * count]] for i in range(directions)]


def _cell(b: Builder, node: OnnxNode, direction: int, functions: list[Activation]) -> recurrent.Cell:
    parts = [b.index(node[i], 0, direction) for i in (1, 2)]
    if node.optional(3):
        parts += split_evenly(b, b.index(node[3], 0, direction), 0, 2)
    clip = node.get("clip", None)
    if node.kind == "RNN":
        return recurrent.SimpleCell(recurrent.Weights(*parts), functions[0], clip)
    if node.kind == "GRU":
        reset_after = bool(node.get("linear_before_reset", 0))
        return recurrent.GruCell(recurrent.Weights(*parts), reset_after, functions[0], functions[1], clip)
    order, peepholes = "iofg", None
    if node.get("input_forget", 0):
        gates = [split_evenly(b, part, 0, 4) for part in parts]
        order, parts = "iog", [b.concat([i, o, g], 0) for i, o, _, g in gates]
    if node.optional(7):
        peepholes = dict(zip("iof", split_evenly(b, b.index(node[7], 0, direction), 0, 3), strict=True))
    gate, candidate, output = functions
    return recurrent.LstmCell(recurrent.Weights(*parts), order, gate, candidate, output, peepholes, clip)


def _mask(b: Builder, lengths: Value | None, frames: Value) -> Value | None:
    steps = frames.shape[0]
    if lengths is None or (lengths.constant is not None and all(n == steps for n in lengths.constant.flat)):
        return None
    if (spread := lengths.made_by("broadcast")) and _mask(b, spread.operands[0], frames) is None:
        return None
    return b.pointwise("greater", lengths, b.unsqueeze(arange(b, 0, steps, 1, lengths.dtype), 1))


@lowers(*_GATES)
def _layer(b: Builder, node: OnnxNode) -> list[Value]:
    direction = node.one_of("direction", "forward", "reverse", "bidirectional")
    backwards = [False, True] if direction == "bidirectional" else [direction == "reverse"]
    require(node[0].rank == node[1].rank == node[2].rank == 3, "the input and the weights have three axes")
    units, swap = node.get("hidden_size", node[2].shape[2]), (1, 0, 2) if node.one_of("layout", 0, 1) else (0, 1, 2)
    fits = node[2].shape == (len(backwards), _GATES[node.kind] * units, units)
    require(fits, f"the recurrent weights {list(node[2].shape)} do not fit {units} units, {direction}")
    frames = b.transpose(node[0], swap)
    state_type = TensorType(frames.dtype, (len(backwards), frames.shape[1], units))
    given = [node.optional(i) for i in ((5, 6) if node.kind == "LSTM" else (5,))]
    initial = [b.transpose(state, swap) if state else b.zeros(state_type) for state in given]
    for state in initial:
        require(state.type == state_type, f"the initial state is {state.type}, not {state_type}")
    mask, runs = _mask(b, node.optional(4), frames), []
    for i, functions in enumerate(_functions(node, len(backwards))):
        start = [b.index(state, 0, i) for state in initial]
        outputs, last = recurrent.run(b, _cell(b, node, i, functions), frames, start, backwards[i], mask)
        if mask:  # an empty sequence ends in a state of zeros
            started = b.unsqueeze(b.pointwise("greater", node[4], 0), 1)
            last = [b.pointwise("select", started, state, 0) for state in last]
        runs.append([b.unsqueeze(outputs, 1), *(b.unsqueeze(state, 0) for state in last)])
    outputs, *last = (b.concat(parts, 0 if i else 1) for i, parts in enumerate(zip(*runs, strict=True)))
    return [b.move_axis(outputs, 2, 0) if swap[0] else outputs, *(b.transpose(state, swap) for state in last)]
