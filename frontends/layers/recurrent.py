"""Recurrent cells, and the scan that runs one along a sequence.

Weights are [gates * units, inputs], with the gates in the order that the cell's `order` spells. A cell's whole work is
in the loop's body, in as few matrix products as its equations allow.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from frontends.layers import activations
from frontends.layers.activations import Activation
from frontends.layers.matmul import dense
from frontends.layers.tensors import split_evenly
from midlevel_tosa import regions
from midlevel_tosa.builder import Builder
from midlevel_tosa.errors import require
from midlevel_tosa.ir import Value


class Cell(Protocol):
    def step(self, b: Builder, x: Value, state: Sequence[Value]) -> list[Value]:
        """The next state, from a frame [batch, inputs]. Its first value is the cell's output."""


@dataclass(frozen=True)
class Weights:
    input: Value
    recurrent: Value
    input_bias: Value | None = None
    recurrent_bias: Value | None = None

    def summed_bias(self, b: Builder) -> Value | None:
        if self.input_bias and self.recurrent_bias:
            return b.add(self.input_bias, self.recurrent_bias)
        return self.input_bias or self.recurrent_bias

    def apply(self, b: Builder, x: Value, h: Value) -> Value:
        return dense(b, b.concat([x, h], 1), b.concat([self.input, self.recurrent], 1), self.summed_bias(b))


def _limited(b: Builder, x: Value, limit: float | None) -> Value:
    return x if limit is None else activations.clip(b, x, -limit, limit)


def _gates(b: Builder, joined: Value, order: str) -> dict[str, Value]:
    return dict(zip(order, split_evenly(b, joined, 1, len(order)), strict=True))


@dataclass(frozen=True)
class SimpleCell:
    weights: Weights
    activation: Activation = activations.tanh
    clip: float | None = None

    def step(self, b: Builder, x: Value, state: Sequence[Value]) -> list[Value]:
        return [self.activation(b, _limited(b, self.weights.apply(b, x, state[0]), self.clip))]


@dataclass(frozen=True)
class LstmCell:
    """The state is h, then c. The gates are i (input), f (forget), g (candidate) and o (output).

    If `order` lacks one of i and f, the two are coupled: they add up to 1.
    """

    weights: Weights
    order: str = "ifgo"
    gate: Activation = activations.sigmoid
    candidate: Activation = activations.tanh
    output: Activation = activations.tanh
    peepholes: dict[str, Value] | None = None
    clip: float | None = None
    """Limits what goes into each gate's activation."""
    cell_clip: float | None = None
    """Limits c."""
    normalize: Callable[[Builder, str, Value], Value] | None = None
    """Changes a gate's sum, given the gate's name, before its activation."""

    def step(self, b: Builder, x: Value, state: Sequence[Value]) -> list[Value]:
        h, c = state
        sums = _gates(b, self.weights.apply(b, x, h), self.order)

        def prepared(name: str, total: Value) -> Value:
            return _limited(b, self.normalize(b, name, total) if self.normalize else total, self.clip)

        def gate(name: str, cell: Value) -> Value:
            if name not in sums:
                return b.sub(1, gate("i" if name == "f" else "f", cell))
            total = b.add(sums[name], b.mul(cell, self.peepholes[name])) if self.peepholes else sums[name]
            return self.gate(b, prepared(name, total))

        candidate = self.candidate(b, prepared("g", sums["g"]))
        c = _limited(b, b.add(b.mul(gate("f", c), c), b.mul(gate("i", c), candidate)), self.cell_clip)
        return [b.mul(gate("o", c), self.output(b, c)), c]


@dataclass(frozen=True)
class GruCell:
    """The gates are z (update), r (reset) and the candidate, in that order."""

    weights: Weights
    reset_after: bool
    """Whether the reset gate scales the recurrent product, and not the state that goes into it."""
    gate: Activation = activations.sigmoid
    candidate: Activation = activations.tanh
    clip: float | None = None

    def step(self, b: Builder, x: Value, state: Sequence[Value]) -> list[Value]:
        (h,), weights, units = state, self.weights, state[0].shape[1]
        if self.reset_after:
            fed = _gates(b, dense(b, x, weights.input, weights.input_bias), "zrn")
            kept = _gates(b, dense(b, h, weights.recurrent, weights.recurrent_bias), "zrn")
        else:
            fed = _gates(b, dense(b, x, weights.input, weights.summed_bias(b)), "zrn")
            kept = _gates(b, dense(b, h, b.slice(weights.recurrent, 0, 0, 2 * units)), "zr")
        z, r = (self.gate(b, _limited(b, b.add(fed[name], kept[name]), self.clip)) for name in "zr")
        if self.reset_after:
            memory = b.mul(r, kept["n"])
        else:
            memory = dense(b, b.mul(r, h), b.slice(weights.recurrent, 0, 2 * units, units))
        candidate = self.candidate(b, _limited(b, b.add(fed["n"], memory), self.clip))
        return [b.add(b.mul(b.sub(1, z), candidate), b.mul(z, h))]


def _named(state: Sequence[Value]) -> list[Value]:
    for value, name in zip(state, "hc", strict=False):
        value.name = value.name or name
    return list(state)


def run(
    b: Builder,
    cell: Cell,
    frames: Value,
    initial: Sequence[Value],
    reverse: bool = False,
    mask: Value | None = None,
    zero_masked: bool = True,
) -> tuple[Value, list[Value]]:
    """Runs a cell on frames [time, batch, inputs]. Gives the outputs, each where its frame was, and the last state.

    Where `mask` [time, batch] is false the state stays, and the output is zero if `zero_masked`, or else that state.
    """
    require(frames.rank == 3, f"a recurrent layer cannot take the shape {list(frames.shape)}")
    count = len(initial)

    def body(inner: Builder, arguments: list[Value]) -> list[Value]:
        old = _named(arguments[:count])
        new = cell.step(inner, arguments[count], old)
        output = new[0]
        if mask:
            valid = inner.unsqueeze(arguments[-1], 1)
            new = [inner.op("select", valid, *pair) for pair in zip(new, old, strict=True)]
            output = inner.pointwise("select", valid, output, 0) if zero_masked else new[0]
        for value, name in zip(new, ("h_next", "c_next"), strict=False):
            value.name = value.name or name
        return [*new, output]

    *state, outputs = regions.scan(b, initial, [frames, mask] if mask else [frames], body, frames.shape[0], reverse)
    return outputs, state
