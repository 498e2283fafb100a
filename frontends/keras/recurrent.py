"""Recurrent layers, and the wrappers Bidirectional and TimeDistributed."""

from collections.abc import Sequence
from dataclasses import dataclass

from frontends.keras import windows
from frontends.keras.activations import activation
from frontends.keras.layer import LAYERS, Call, Tensor, apply, flatten, lowers
from frontends.keras.provenance import MODELS
from frontends.layers import convolution, recurrent
from frontends.layers.activations import Activation
from frontends.layers.convolution import Geometry
from frontends.layers.recurrent import Cell
from frontends.layers.tensors import convert, split_evenly
from midlevel_tosa.builder import Builder
from midlevel_tosa.dims import Shape, product
from midlevel_tosa.errors import Refusal, require
from midlevel_tosa.ir import F32, TensorType, Value

_LAYERS = ("SimpleRNN", "GRU", "LSTM", "RNN", "ConvLSTM1D", "ConvLSTM2D")


@dataclass(frozen=True)
class _Stack:
    """Cells that feed each other within one step. The state is the output, then each cell's own."""

    cells: list[tuple[Cell, list[Shape]]]

    def step(self, b: Builder, x: Value, state: Sequence[Value]) -> list[Value]:
        new: list[Value] = []
        for cell, shapes in self.cells:
            own = cell.step(b, x, state[1 + len(new) :][: len(shapes)])
            x, new = own[0], new + own
        return [x, *new]


@dataclass(frozen=True)
class _ConvLstmCell:
    """Frames and state come flattened; `frame` and `image` are their true shapes."""

    kernel: Value
    recurrent_kernel: Value
    bias: Value | None
    geometry: Geometry
    gate: Activation
    candidate: Activation
    frame: Shape
    image: Shape

    def step(self, b: Builder, x: Value, state: Sequence[Value]) -> list[Value]:
        h, c = (b.reshape(item, self.image) for item in state)
        kernel, ones = [window.kernel for window in self.geometry.windows], [1] * (h.rank - 2)
        fed = convolution.convolve(b, b.reshape(x, self.frame), self.kernel, self.bias, self.geometry)
        same = Geometry.of(kernel, ones, ones).same(h.shape[1:-1])
        total = b.add(fed, convolution.convolve(b, h, self.recurrent_kernel, None, same))
        i, f, g, o = split_evenly(b, total, h.rank - 1, 4)
        c = b.add(b.mul(self.gate(b, f), c), b.mul(self.gate(b, i), self.candidate(b, g)))
        return [b.reshape(item, state[0].shape) for item in (b.mul(self.gate(b, o), self.candidate(b, c)), c)]


def _conv_cell(b: Builder, call: Call, frame: Shape) -> tuple[Cell, list[Shape]]:
    sample = b.zeros(TensorType(F32, frame))
    geometry = windows.geometry(call, sample)
    kernel, recurrent_kernel = windows.filters(b, call.array()), windows.filters(b, call.array())
    image = (*convolution.convolve(b, sample, kernel, None, geometry).shape[:-1], call["filters"])
    functions = activation(call, "recurrent_activation"), activation(call)
    if call.channels_first and any("softmax" in str(call[key]) for key in ("activation", "recurrent_activation")):
        raise Refusal("a softmax within a channels-first ConvLSTM is not supported", "Use channels_last.")
    cell = _ConvLstmCell(kernel, recurrent_kernel, call.weight_if("use_bias"), geometry, *functions, frame, image)
    return cell, [image[1:]] * 2


def _cells(b: Builder, call: Call, frame: Shape) -> list[tuple[Cell, list[Shape]]]:
    """Each cell, with the shapes of its state less the batch."""
    if call.kind in ("RNN", "StackedRNNCells"):
        call.ignore("cell", "cells")
        cells = []
        for layer in call.layer.children:
            inner = call.child(layer, [])
            cells += _cells(b, inner, frame)
            inner.finish()
        return cells
    if call.kind.startswith("ConvLSTM"):
        return [_conv_cell(b, call, frame)]
    kind, state = call.kind.removesuffix("Cell"), (call["units"],)
    require(kind in _LAYERS, f"a {call.kind} is not a recurrent cell")
    matrices = [b.const(call.array().T, F32) for _ in range(2)]
    bias = call.weight_if("use_bias")
    biases = [b.index(bias, 0, 0), b.index(bias, 0, 1)] if bias and bias.rank == 2 else [bias, None]
    weights, candidate = recurrent.Weights(matrices[0], matrices[1], *biases), activation(call)
    if kind == "SimpleRNN":
        return [(recurrent.SimpleCell(weights, candidate), [state])]
    gate = activation(call, "recurrent_activation")
    if kind == "GRU":
        return [(recurrent.GruCell(weights, call.get("reset_after", False), gate, candidate), [state])]
    return [(recurrent.LstmCell(weights, "ifgo", gate, candidate, candidate), [state, state])]


@lowers("SimpleRNNCell", "GRUCell", "LSTMCell", "StackedRNNCells")
def _one_step(b: Builder, call: Call) -> list[Value]:
    """A cell called by itself, on a frame and a state."""
    x, *state = (tensor.value for tensor in [*call.tensors, *flatten(call.kwargs.pop("states", []))])
    cells = _cells(b, call, x.shape)
    require(len(state) == sum(len(shapes) for _, shapes in cells), "the state does not fit the cell")
    return _Stack(cells).step(b, x, [x, *state])


def _given_state(call: Call) -> list[Tensor]:
    """Keras 2 stores it after the sequence, and Keras 3 by name."""
    return [*call.tensors[1:], *flatten(call.kwargs.pop("initial_state", []))]


def _initial(b: Builder, call: Call, types: list[TensorType], given: list[Value]) -> list[Value]:
    require(not given or [x.type for x in given] == types, "the initial state does not fit the layer")
    if not call.get("stateful"):
        return given or [b.zeros(type) for type in types]
    if given:
        raise Refusal("a stateful layer is also given an initial state", "Use one or the other.")
    if call.layer not in call.states.current:
        names = [f"{call.layer.name}_state{i}" for i in range(len(types))]
        call.states.current[call.layer] = [b.argument(type, name) for type, name in zip(types, names, strict=True)]
        call.states.arguments += call.states.current[call.layer]
    return call.states.current[call.layer]


def _run(b: Builder, call: Call, flip: bool = False, wrapped: bool = False) -> list[Tensor]:
    """The output, then the states if they are returned. `flip` reverses an output sequence."""
    x, mask, given = convert(b, call.tensors[0].value, F32), call.mask(), [item.value for item in _given_state(call)]
    time_major, backwards, sequences = (bool(call.get(k)) for k in ("time_major", "go_backwards", "return_sequences"))
    channels_first = call.kind.startswith("Conv") and call.channels_first
    if channels_first:
        x, given = b.move_axis(x, 2, x.rank - 1), [convolution.channels_last(b, item) for item in given]
    require(x.rank == 3 or call.kind.startswith("Conv"), f"a recurrent layer cannot take the shape {list(x.shape)}")
    if mask and mask.rank > 2 and call.kind.startswith("Conv"):
        raise Refusal(
            "the layer's mask has more axes than batch and time", "Give it a mask of whole frames as `mask=`."
        )
    frames, valid = (x, mask) if time_major else (b.move_axis(x, 1, 0), mask and b.move_axis(mask, 1, 0))
    length, batch = frames.shape[:2]
    cells = _cells(b, call, frames.shape[1:])
    types = [TensorType(F32, (batch, *shape)) for _, shapes in cells for shape in shapes]
    shape = (batch, *cells[-1][1][0])
    initial = [b.reshape(item, (batch, -1)) for item in _initial(b, call, types, given)]
    zero_masked = bool(call.get("zero_output_for_mask"))
    zero_masked = sequences if wrapped else zero_masked
    # Before the first valid step the output is zero, whatever the state, so it may need carrying by itself.
    if len(cells) > 1 or (mask and (given or call.get("stateful"))):
        cell, initial = _Stack(cells), [b.zeros(TensorType(F32, (batch, product(shape[1:])))), *initial]
    else:
        cell = cells[0][0]  # type: ignore[assignment]
    frames = b.reshape(frames, (length, batch, product(frames.shape[2:])))
    outputs, last = recurrent.run(b, cell, frames, initial, backwards, valid, zero_masked)
    state = [b.reshape(item, type.shape) for item, type in zip(last[-len(types) :], types, strict=True)]
    if call.get("stateful"):
        call.states.current[call.layer] = state
    if sequences:
        y = b.reshape(b.op("reverse", outputs, axis=0) if backwards != flip else outputs, (length, *shape))
        y = y if time_major else b.move_axis(y, 0, 1)
    else:
        y = b.reshape(b.index(outputs, 0, 0 if backwards else length - 1) if mask and zero_masked else last[0], shape)
    if channels_first:
        y, state = b.move_axis(y, y.rank - 1, 1 + sequences), [convolution.channels_first(b, item) for item in state]
    return [Tensor(y, mask if sequences else None), *map(Tensor, state if call.get("return_state") else [])]


def _check_mask(call: Call) -> None:
    if call.version == 3 and call.tensors[0].mask and "initial_state" in call.kwargs and "mask" not in call.kwargs:
        problem = "Keras 3 ignores the mask of a recurrent layer that is given an initial state"
        raise Refusal(problem, "Pass the mask to the layer as `mask=`, or remove the masking.")


def _with_mask(call: Call, results: list[Tensor]) -> list[Tensor]:
    """From Keras 3.16 on, these layers do not pass their mask on."""
    if call.layer.release < (3, 16) or not results[0].mask:
        return results
    call.end_mask()
    return [Tensor(result.value) for result in results]


@lowers(*_LAYERS, mask="reads")
def _recurrent(b: Builder, call: Call) -> list[Tensor]:
    _check_mask(call)
    return _with_mask(call, _run(b, call))


@lowers("Bidirectional", mask="reads")
def _bidirectional(b: Builder, call: Call) -> list[Tensor]:
    call.ignore("layer", "backward_layer")
    _check_mask(call)
    x, given, sides = Tensor(call.tensors[0].value, call.mask()), _given_state(call), []
    half = len(given) // 2
    for i, layer in enumerate(call.layer.children):
        require(layer.kind in _LAYERS, f"a {layer.kind} is not a recurrent layer")
        inner = call.child(layer, [x, given[half:] if i else given[:half]])
        sides.append(_run(b, inner, flip=i == 1, wrapped=True))
        inner.finish()
    (forward, *first), (backward, *second) = sides
    pair, mode = (forward.value, backward.value), call["merge_mode"]
    if mode is None:
        return _with_mask(call, [forward, backward, *first, *second])
    if call.one_of("merge_mode", "concat", "sum", "ave", "mul") == "concat":
        y = b.concat(pair, pair[0].rank - 1)
    else:
        y = b.mul(*pair) if mode == "mul" else b.mul(b.add(*pair), 0.5 if mode == "ave" else 1)
    return _with_mask(call, [Tensor(y, forward.mask), *first, *second])


@lowers("TimeDistributed", mask="reads")
def _time_distributed(b: Builder, call: Call) -> list[Tensor]:
    """Time joins the batch."""
    call.ignore("layer")
    (layer,), mask = call.layer.children, call.mask()
    batch, length = call.tensors[0].value.shape[:2]
    if any(inner.config.get("stateful") for inner in layer.walk()):
        raise Refusal("a stateful layer within TimeDistributed is not supported", "Make it stateless.")
    masks_within = any(inner.kind == "Masking" or inner.config.get("mask_zero") for inner in layer.walk())
    rules = {LAYERS[inner.kind][1] for inner in layer.walk() if inner.kind in LAYERS.keys() - MODELS}
    simple = rules <= {"keeps", "ends in Keras 2"}
    if masks_within or (mask and (mask.rank != 2 or not simple)):
        raise Refusal("this use of a mask within TimeDistributed is not supported", "Remove the masking.")
    merged = [Tensor(b.reshape(x.value, (batch * length, *x.value.shape[2:]))) for x in call.tensors]
    results = apply(call.child(layer, [merged if merged[1:] else merged[0]]))
    return _with_mask(call, [Tensor(b.reshape(y.value, (batch, length, *y.value.shape[1:])), mask) for y in results])
