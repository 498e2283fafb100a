"""Seeded recurrent ONNX models, and what onnxruntime computes on them."""

import shutil
from dataclasses import dataclass

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper

from codegen.targets import resolve

FLOAT = onnx.TensorProto.FLOAT
MODES = ("unbounded", "window", "last_step", "explicit_state", "whole")
SIZES = (1, 3, 5, 8, 11, 17, 21)


def needs(*tools):
    missing = sorted({tool for tool in tools if not shutil.which(tool)})
    return pytest.mark.skipif(bool(missing), reason=f"not installed: {', '.join(missing)}")


def needs_board(*targets):
    boards = [resolve(target).board for target in targets]
    tools = [tool for board in boards for tool in (board.toolchain.compiler, board.emulator)]
    missing = sorted({tool.program for tool in tools if not tool.is_installed})
    return pytest.mark.skipif(bool(missing), reason=f"not installed: {', '.join(missing)}")


def make_model(nodes, inputs, outputs, weights=()):
    """`inputs` and `outputs` map names to float shapes."""
    ports = [[helper.make_tensor_value_info(n, FLOAT, s) for n, s in side.items()] for side in (inputs, outputs)]
    graph = helper.make_graph(nodes, "test", *ports, list(weights))
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)


def onnxruntime_outputs(model, feed):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feed)


def assert_close(got, expected):
    """The contract's bound for floats."""
    assert got.shape == expected.shape
    np.testing.assert_allclose(got, expected, rtol=0, atol=5e-5 * np.abs(expected).max(), equal_nan=False)


@dataclass
class Sample:
    """`model` takes x as [batch, time, features]. `whole` is the same network with no state among its ports."""

    model: onnx.ModelProto
    whole: onnx.ModelProto
    batch: int
    window: int
    features: int


def sample(seed, mode, cells=None):
    rng = np.random.default_rng([seed, MODES.index(mode)])
    batch, window, features = int(rng.choice([1, 1, 2])), int(rng.integers(2, 8)), int(rng.choice(SIZES))
    cells = cells or list(rng.choice(["LSTM", "GRU", "RNN", "Scan"], rng.integers(1, 4)))

    weights_seed = rng.integers(1 << 32)

    def build(length, explicit_state):
        network = _Network(weights_seed, batch, explicit_state, zero_state=mode == "explicit_state")
        return network.model(cells, length, features, last_step=mode == "last_step")

    whole = build("time" if mode in ("unbounded", "explicit_state") else window, False)
    return Sample(build(1, True) if mode == "explicit_state" else whole, whole, batch, window, features)


class _Network:
    """Values between layers are [time, batch, width]."""

    def __init__(self, seed, batch, explicit_state, zero_state):
        self.rng, self.batch = np.random.default_rng(seed), batch
        self.explicit_state, self.zero_state = explicit_state, zero_state
        self.nodes, self.weights, self.state_in, self.state_out = [], [], {}, {}
        self.names = (f"v{index}" for index in range(10_000))

    def model(self, cells, length, features, last_step):
        x, width = self.op("Transpose", "x", perm=[1, 0, 2]), features
        for cell in cells:
            units = int(self.rng.choice(SIZES))
            y = self.scan(x, width, units) if cell == "Scan" else self.recurrent(cell, x, width, units)
            if self.rng.random() < 0.4:
                skip = self.op(self.pick("Tanh", "Sigmoid", "Relu"), self.dense(x, width, units))
                y = self.op(self.pick("Add", "Sub"), y, skip)
            x, width = y, units
        classes = int(self.rng.choice(SIZES[1:]))
        x = self.op("Gather", x, self.constant(np.int64(-1))) if last_step else self.op("Transpose", x, perm=[1, 0, 2])
        self.nodes.append(helper.make_node(self.pick("Softmax", "Identity"), [self.dense(x, width, classes)], ["y"]))
        inputs = {"x": [self.batch, length, features]} | self.state_in
        outputs = {"y": [self.batch, classes] if last_step else [self.batch, length, classes]} | self.state_out
        return make_model(self.nodes, inputs, outputs, self.weights)

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def op(self, kind, *inputs, **attributes):
        name = next(self.names)
        self.nodes.append(helper.make_node(kind, inputs, [name], name=f"{kind}_{name}", **attributes))
        return name

    def constant(self, array):
        self.weights.append(numpy_helper.from_array(np.asarray(array), next(self.names)))
        return self.weights[-1].name

    def weight(self, *shape, fan_in=4):
        return self.constant((self.rng.standard_normal(shape) / np.sqrt(fan_in)).astype(np.float32))

    def dense(self, x, width, units):
        return self.op("Add", self.op("MatMul", x, self.weight(width, units, fan_in=width)), self.weight(units))

    def state(self, shape):
        """The names of a state's first and last value."""
        last = next(self.names)
        if not self.explicit_state:
            zeros = self.zero_state or self.rng.random() < 0.5
            return self.constant(np.zeros(shape, np.float32)) if zeros else self.weight(*shape), last
        self.state_in[f"{last}_in"] = self.state_out[last] = shape
        return f"{last}_in", last

    def recurrent(self, cell, x, width, units):
        gates = {"LSTM": 4, "GRU": 3, "RNN": 1}[cell] * units
        weights = [self.weight(1, gates, width, fan_in=width), self.weight(1, gates, units, fan_in=2 * units)]
        states = [self.state([1, self.batch, units]) for _ in range(1 + (cell == "LSTM"))]
        inputs = [x, *weights, self.weight(1, 2 * gates), "", *(first for first, _ in states)]
        attributes = {"hidden_size": units} | self.pick({}, {}, {"clip": 1.5})
        if cell == "GRU":
            attributes["linear_before_reset"] = self.pick(0, 1)
        if cell == "RNN":
            attributes["activations"] = [self.pick("Tanh", "Sigmoid", "Softsign")]
        if cell == "LSTM" and self.rng.random() < 0.3:
            inputs.append(self.weight(1, 3 * units))
        y = next(self.names)
        outputs = [y, *(last for _, last in states)]
        self.nodes.append(helper.make_node(cell, inputs, outputs, name=f"{cell}_{y}", **attributes))
        return self.op("Squeeze", y, self.constant(np.array([1])))

    def scan(self, x, width, units):
        """A gated cell that no operator covers. Its weights come from the outer graph."""
        first, last = self.state([self.batch, units])
        outer, self.nodes = self.nodes, []
        h, frame, y = next(self.names), next(self.names), next(self.names)
        gate = self.op(self.pick("Sigmoid", "Softmax"), self.dense(frame, width, units))
        fresh = self.op("Tanh", self.op("Add", self.dense(frame, width, units), self.dense(h, units, units)))
        new = self.op("Add", h, self.op("Mul", gate, self.op("Sub", fresh, h)))
        shape = [self.batch, units]
        outputs = {new: shape, self.op("Identity", new): shape}
        body = make_model(self.nodes, {h: shape, frame: [self.batch, width]}, outputs).graph
        self.nodes = [*outer, helper.make_node("Scan", [first, x], [last, y], body=body, num_scan_inputs=1)]
        return y
