"""The fused integer LSTM, and SVDF."""

from dataclasses import replace

import numpy as np

from frontends.quantized import recurrent
from frontends.tflite.integer.operands import REQUANTIZE, integer_lowering, operand, result, weight_scales
from frontends.tflite.node import TfliteNode
from midlevel_tosa.builder import Builder
from midlevel_tosa.errors import Refusal, require
from midlevel_tosa.ir import F32, I8, I16, I32, Value
from midlevel_tosa.ops.contraction import accumulator

# Where an LSTM's inputs are. Each group of four is in the order input, forget, cell, output.
_INPUT_WEIGHTS, _RECURRENT_WEIGHTS, _BIASES, _HIDDEN, _CELL = 1, 5, 12, 18, 19
_GATE_ORDER = (0, 1, 3, 2)
_VARIANTS = {"peepholes": (9, 10, 11), "a projection": (16, 17), "layer normalisation": (20, 21, 22, 23)}


def _gates(b: Builder, node: TfliteNode, source: int, first: int, bias: Value | None) -> recurrent.Gates:
    x, tensors = operand(node, source), [node.input(first + gate) for gate in _GATE_ORDER]
    require(all(len(w.shape) == 2 and w.dtype == I8 for w in tensors), "the weights must be int8 matrices")
    if len({w.zero_point for w in tensors}) > 1:
        raise Refusal("the gates' weights have different zero points", REQUANTIZE)
    factors = [np.broadcast_to(x.scale * weight_scales(w, 0) / recurrent.GATE.scale, w.shape[0]) for w in tensors]
    weights = b.concat([node[first + gate] for gate in _GATE_ORDER], 0)
    zero_points = {"input_zp": x.zero_point, "weight_zp": tensors[0].zero_point}
    return recurrent.Gates(weights, bias, np.concatenate(factors), zero_points)


@integer_lowering("UNIDIRECTIONAL_SEQUENCE_LSTM", types=[I8, I16])
def _lstm(b: Builder, node: TfliteNode) -> Value:
    if node[0].dtype == F32:
        problem = "the LSTM is half quantized, as TensorFlow leaves it for int16x8, and no runtime can run it"
        raise Refusal(problem, "For int16x8, give the LSTM layer unroll=True. Or quantize to int8.")
    found = [name for name, indices in _VARIANTS.items() if any(map(node.optional, indices))]
    if found or not node.optional(_INPUT_WEIGHTS):
        problem = f"a quantized LSTM with {(found or ['no input gate'])[0]} is not supported"
        raise Refusal(problem, "Use a plain LSTM layer, or keep this one in float.")
    node.without_effect("proj_clip", "asymmetric_quantize_inputs")
    node.one_of("fused_activation_function", "TANH")
    x, time_major = node[0], node.get("time_major")
    require(x.rank == 3, f"the input {list(x.shape)} is no batch of sequences")
    x = x if time_major else b.transpose(x, (1, 0, 2))
    bias = b.concat([node[_BIASES + gate] for gate in _GATE_ORDER], 0)
    require(bias.dtype.kind == "i", "the biases of a quantized layer must hold integers")
    if (x.dtype, bias.dtype) == (I16, I32):
        node.note("The int16 LSTM has int32 biases. TFLite Micro gives the same bits only if they are stored as int64.")
    bias = b.cast(bias, accumulator(x.dtype))
    gates = _gates(b, node, 0, _INPUT_WEIGHTS, bias), _gates(b, node, _HIDDEN, _RECURRENT_WEIGHTS, None)
    hidden, cell = (replace(operand(node, i), value=b.reshape(node[i], (x.shape[1], -1))) for i in (_HIDDEN, _CELL))
    *states, outputs = recurrent.lstm(b, x, hidden, cell, gates, node.get("cell_clip"))
    for index, state in zip((_HIDDEN, _CELL), states, strict=True):
        node.assign(index, b.reshape(state, node[index].shape))
    return outputs if time_major else b.transpose(outputs, (1, 0, 2))


@integer_lowering("SVDF", types=[I8, I16])
def _svdf(b: Builder, node: TfliteNode) -> Value:
    require(node[0].dtype == I8, "the input of a quantized SVDF must be int8")
    node.without_effect("asymmetric_quantize_inputs")
    activation, to = node.get("fused_activation_function"), result(node)
    if activation != "NONE" and (activation != "RELU" or to.zero_point > to.limits[0]):
        node.note(f"As in TFLite Micro, a quantized SVDF does not apply its {activation} activation.")
    x, features, times, state = (operand(node, index) for index in (0, 1, 2, 4))
    output, history = recurrent.svdf(b, x, features, times, node.optional(3), state, to, node.get("rank"))
    node.assign(4, history)
    return output
