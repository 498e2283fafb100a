"""Writes the models that multirate.lus imports. Their weights are seeded noise: only their sizes matter."""

from itertools import pairwise
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

rng = np.random.default_rng(0)


def weights(name, *shape):
    return numpy_helper.from_array(rng.normal(0, shape[-1] ** -0.5, shape).astype(np.float32), name)


def save(name, nodes, constants, input_shape, output_shape):
    x = helper.make_tensor_value_info("x", TensorProto.FLOAT, input_shape)
    y = helper.make_tensor_value_info(nodes[-1].output[-1], TensorProto.FLOAT, output_shape)
    graph = helper.make_graph(nodes, name, [x], [y], constants)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)
    onnx.save(model, Path(__file__).with_name(f"{name}.onnx"))


def dense(name, sizes, last):
    nodes, constants, x = [], [], "x"
    for i, (inputs, outputs) in enumerate(pairwise(sizes)):
        constants += [weights(f"w{i}", outputs, inputs), weights(f"b{i}", outputs)]
        nodes.append(helper.make_node("Gemm", [x, f"w{i}", f"b{i}"], [f"sum{i}"], f"{name}_dense{i}", transB=1))
        x = f"y{i}"
        nodes.append(helper.make_node(last if i == len(sizes) - 2 else "Relu", [f"sum{i}"], [x], f"{name}_act{i}"))
    save(name, nodes, constants, [1, sizes[0]], [1, sizes[-1]])


def gru(name, inputs, units):
    constants = [weights("w", 1, 3 * units, inputs), weights("r", 1, 3 * units, units), weights("b", 1, 6 * units)]
    node = helper.make_node("GRU", ["x", "w", "r", "b"], ["y"], f"{name}_gru", hidden_size=units, linear_before_reset=1)
    save(name, [node], constants, ["T", 1, inputs], ["T", 1, 1, units])


dense("features", [30, 150, 46], "Tanh")
gru("tracker", 46, 42)
dense("encoder", [168, 58, 26], "Tanh")
dense("classifier", [26, 118, 66, 5], "Softmax")
dense("decoder", [26, 58, 168], "Tanh")
