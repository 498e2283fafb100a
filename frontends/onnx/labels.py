"""Gives a classifier's outputs the form of numeric tensors, which are all that the generated code has.

ZipMap only pairs each column of scores with its label, so the scores leave as they are. A label that is a string
becomes its class's position.
"""

import copy

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from frontends.onnx.files import walk

_ML = "ai.onnx.ml"
_SHOWN_LABELS = 20


def with_tensor_outputs(model: onnx.ModelProto) -> tuple[onnx.ModelProto, list[str]]:
    """The model, or a changed copy, and a note on each output that changed."""
    if not any(entry.domain == _ML for entry in model.opset_import):
        return model, []
    model = copy.deepcopy(model)
    graph, notes = model.graph, []

    def retype(name: str, code: int, meaning: str, labels: list[bytes] | list[int]) -> bool:
        ports = _only_ports(graph, name)
        shown = [repr(x.decode(errors="replace") if isinstance(x, bytes) else x) for x in labels[:_SHOWN_LABELS]]
        listed = ", ".join(shown + ["..."] * (len(labels) > _SHOWN_LABELS))
        for port in ports:
            port.type.CopyFrom(helper.make_tensor_type_proto(code, None))
            notes.append(f"The output {port.name!r} is {meaning} {listed}.")
        return bool(ports)

    position = "a string in the file. Here it is the position, from 0, among the classes"
    for node in graph.node:
        if node.domain != _ML or not node.output:
            continue
        strings = next((x for x in node.attribute if x.name == "classlabels_strings" and x.strings), None)
        if node.op_type == "ZipMap":
            labels = strings.strings[:] if strings else [number for x in node.attribute for number in x.ints]
            meaning = "a map in the file. Here it is a tensor, with a column for each of the classes"
            if retype(node.output[0], TensorProto.FLOAT, meaning, labels):
                node.CopyFrom(helper.make_node("Identity", node.input, node.output, node.name))
        elif strings and retype(node.output[0], TensorProto.INT64, position, strings.strings[:]):
            strings.CopyFrom(helper.make_attribute("classlabels_ints", list(range(len(strings.strings)))))
    for table in graph.initializer:
        labels = table.string_data[:]
        if labels and list(table.dims) == [len(labels)] and retype(table.name, TensorProto.INT64, position, labels):
            table.CopyFrom(numpy_helper.from_array(np.arange(len(labels), dtype=np.int64), table.name))
    if notes:
        del graph.value_info[:]
        if not any(entry.domain in ("", "ai.onnx") for entry in model.opset_import):
            model.opset_import.add(domain="", version=13)
    return model, notes


def _only_ports(graph: onnx.GraphProto, name: str) -> list[onnx.ValueInfoProto]:
    """The outputs that a value's elements reach unchanged. There are none if anything computes with them."""
    names = {name}
    for node in graph.node:
        if any(names.intersection(inner.input) for inner in walk([node])):
            passes = node.op_type in ("Identity", "Reshape", "ArrayFeatureExtractor")
            if not passes or names.intersection(node.input[1:]):
                return []
            names.update(node.output)
    return [port for port in graph.output if port.name in names]
