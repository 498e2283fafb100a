"""Files of any number of small layers, as one chain or side by side, written without their frameworks."""

import json

import h5py
import numpy as np
from onnx import helper, numpy_helper

from tests.frontends.tflite_support import Net, Options

SHAPE = [1, 3, 5]


def _weights(count):
    rng = np.random.default_rng(0)
    return [(rng.normal(0, 0.5, (5, 5)).astype("f"), rng.normal(0, 0.5, 5).astype("f")) for _ in range(count)]


def expected(x, count, wide):
    """Every file computes this: `count` dense layers with tanh, joined along the last axis if `wide`."""
    results = [x]
    for kernel, bias in _weights(count):
        results.append(np.tanh((x if wide else results[-1]) @ kernel + bias))
    return np.concatenate(results[1:], -1) if wide else results[-1]


def write_onnx(path, count, wide):
    nodes, constants, names = [], [], ["x"]
    for i, (kernel, bias) in enumerate(_weights(count)):
        constants += [numpy_helper.from_array(kernel, f"w{i}"), numpy_helper.from_array(bias, f"b{i}")]
        nodes.append(helper.make_node("MatMul", ["x" if wide else names[-1], f"w{i}"], [f"p{i}"]))
        nodes.append(helper.make_node("Add", [f"p{i}", f"b{i}"], [f"s{i}"]))
        nodes.append(helper.make_node("Tanh", [f"s{i}"], [f"y{i}"]))
        names.append(f"y{i}")
    nodes.append(helper.make_node("Concat", names[1:] if wide else names[-1:], ["y"], axis=2))
    ports = [helper.make_tensor_value_info("x", 1, SHAPE)], [helper.make_tensor_value_info("y", 1, None)]
    graph = helper.make_graph(nodes, "large", *ports, constants)
    path.write_bytes(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]).SerializeToString())


def write_tflite(path, count, wide):
    net = Net()
    values, options = [net.input(np.zeros(SHAPE, "f"))], Options("FullyConnected", keep_num_dims=True)
    for kernel, bias in _weights(count):
        x = values[0 if wide else -1]
        values.append(net.op("TANH", net.op("FULLY_CONNECTED", x, kernel.T, bias, options=options)))
    if wide:
        joined = net.tensor([*SHAPE[:2], 5 * count])
        values.append(net.op("CONCATENATION", *values[1:], out=joined, options=Options("Concatenation", axis=2)))
    net.output(values[-1])
    path.write_bytes(net.content())


def write_keras(path, count, wide):
    """In the form of Keras 2's `.h5` files."""
    layers = []

    def add(kind, name, sources, **config):
        nodes = [[[source, 0, 0, {}] for source in sources]] if sources else []
        layers.append({"class_name": kind, "name": name, "config": {"name": name, **config}, "inbound_nodes": nodes})

    add("InputLayer", "x", [], batch_input_shape=SHAPE, dtype="float32")
    with h5py.File(path, "w") as file:
        for i, (kernel, bias) in enumerate(_weights(count)):
            add("Dense", f"d{i}", [layers[0 if wide else -1]["name"]], units=5, activation="tanh", use_bias=True)
            group = file.create_group(f"model_weights/d{i}")
            group["kernel"], group["bias"], group.attrs["weight_names"] = kernel, bias, ["kernel", "bias"]
        if wide:
            add("Concatenate", "y", [layer["name"] for layer in layers[1:]], axis=2)
        ends = {"input_layers": [["x", 0, 0]], "output_layers": [[layers[-1]["name"], 0, 0]]}
        model = {"class_name": "Functional", "config": {"name": "large", "layers": layers, **ends}}
        file.attrs["model_config"], file.attrs["keras_version"] = json.dumps(model), "2.15.0"
