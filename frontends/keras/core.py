"""Dense layers, embeddings, activations, normalisation, and layers that act only in training."""

import numpy as np

from frontends.keras import activations
from frontends.keras.layer import Call, Tensor, apply, lowers
from frontends.layers import activations as shared
from frontends.layers import indexing, matmul, normalization
from frontends.layers.tensors import along, axes_of, axis_of, convert, fixed, reduce
from midlevel_tosa.builder import Builder
from midlevel_tosa.dims import product
from midlevel_tosa.errors import Refusal, require
from midlevel_tosa.ir import F32, I32, Value


def merged_lora(call: Call) -> None:
    """An archive holds the kernel with its low-rank update added in. An `.h5` file has the update's two factors."""
    if call.get("lora_rank") and len(call.layer.weights) > 2:
        raise Refusal("the low-rank update is stored apart from the kernel", "Save the model as a .keras file.")
    call.ignore("lora_rank", "lora_alpha")


@lowers("Dense", mask="keeps")
def _dense(b: Builder, call: Call) -> Value:
    merged_lora(call)
    kernel = call.array()
    require(kernel.shape[1:] == (call["units"],), "the kernel does not fit the number of units")
    y = matmul.dense(b, call.real, b.const(kernel.T, F32), call.weight_if("use_bias"))
    return activations.activation(call)(b, y)


@lowers("EinsumDense", mask="ends")
def _einsum_dense(b: Builder, call: Call) -> Value:
    merged_lora(call)
    call.ignore("output_shape")
    y = matmul.einsum(b, call["equation"], [call.real, call.weight()])
    if bias := call.weight_if("bias_axes", False):
        if call["equation"].endswith("..."):
            labels = call["equation"].partition("->")[2].removesuffix("...")
            first = min(labels.index(label) for label in call["bias_axes"])
            bias = b.reshape(bias, (*bias.shape, *(1,) * (y.rank - first - bias.rank)))
        y = b.add(y, bias)
    return activations.activation(call)(b, y)


@lowers("Embedding", mask="ends")
def _embedding(b: Builder, call: Call) -> Tensor:
    merged_lora(call)
    call.one_of("sparse", False)
    table = call.weight()
    require(table.shape == (call["input_dim"], call["output_dim"]), "the table does not fit the layer's settings")
    y = indexing.take(b, table, convert(b, call.x, I32) if call.x.dtype.kind != "i" else call.x, 0)
    return Tensor(y, b.op("logical_not", b.pointwise("equal", call.x, 0)) if call.get("mask_zero") else None)


@lowers("Masking", mask="ends")
def _masking(b: Builder, call: Call) -> Tensor:
    x = call.real
    differs = b.op("logical_not", b.pointwise("equal", x, call.get("mask_value", 0)))
    valid = reduce(b, "reduce_any", differs, [x.rank - 1])
    return Tensor(b.pointwise("select", valid, x, 0), b.squeeze(valid, x.rank - 1))


@lowers("Identity", mask="ends in Keras 2")
@lowers("Dropout", "AlphaDropout", "GaussianDropout", "GaussianNoise", mask="keeps")
@lowers("SpatialDropout1D", "SpatialDropout2D", "SpatialDropout3D", "ActivityRegularization", mask="keeps")
def _identity(b: Builder, call: Call) -> list[Value]:
    call.ignore("rate", "noise_shape", "stddev", "data_format", "l1", "l2")
    return [tensor.value for tensor in call.tensors]


@lowers("RandomFlip", "RandomRotation", "RandomZoom", "RandomTranslation", "RandomContrast", "RandomBrightness")
@lowers("RandomShear", "RandomHue", "RandomSaturation", "RandomSharpness", "RandomGrayscale", "RandomErasing")
def _augmentation(b: Builder, call: Call) -> Value:
    call.unread.clear()  # all its settings describe what it does in training
    return call.real


@lowers("SpectralNormalization")
def _spectral(b: Builder, call: Call) -> list[Tensor]:
    """Training leaves the wrapped layer's kernel normalised."""
    call.ignore("layer", "power_iterations")
    call.array()
    if call.version == 3 and call.x.dtype != F32:
        raise Refusal("Keras truncates what this layer gives for integers", "Save the model without the wrapper.")
    return apply(call.child(call.layer.children[0], call.args))


@lowers("Activation", mask="keeps")
def _activation(b: Builder, call: Call) -> Value:
    return activations.activation(call)(b, call.real)


@lowers("ReLU", mask="keeps")
def _relu(b: Builder, call: Call) -> Value:
    return activations.relu(
        b, call.real, call.get("negative_slope", 0), call.get("max_value"), call.get("threshold", 0)
    )


@lowers("LeakyReLU", mask="keeps")
def _leaky_relu(b: Builder, call: Call) -> Value:
    return shared.leaky_relu(b, call.real, call.get("negative_slope", call.get("alpha", 0.3)))


@lowers("PReLU", mask="keeps")
def _prelu(b: Builder, call: Call) -> Value:
    call.ignore("shared_axes")  # the weight's shape shows them
    return shared.leaky_relu(b, call.real, call.weight())


@lowers("ELU", mask="keeps")
def _elu(b: Builder, call: Call) -> Value:
    return shared.elu(b, call.real, call.get("alpha", 1))


@lowers("ThresholdedReLU", mask="keeps")
def _thresholded_relu(b: Builder, call: Call) -> Value:
    return shared.thresholded_relu(b, call.real, call["theta"])


def masked_softmax(b: Builder, x: Value, mask: Value | None, axis: int | list[int], version: int) -> Value:
    """Where a whole row is masked, Keras 2 gives equal weights and Keras 3 gives zeros."""
    if mask is None:
        return activations.softmax(b, x, axis)
    y = activations.softmax(b, b.pointwise("select", mask, x, b.add(x, -1e9) if version == 2 else -1e9), axis)
    return y if version == 2 else b.pointwise("select", mask, y, 0)


@lowers("Softmax", mask="reads")
def _softmax(b: Builder, call: Call) -> Tensor:
    given = call.kwargs.get("mask")
    if given and given.value.dtype == F32:
        raise Refusal("the softmax has a mask of floats", "Give it a mask of booleans.")
    axis = list(range(call.x.rank)) if call["axis"] is None else call["axis"]
    return Tensor(masked_softmax(b, call.real, call.mask(), axis, call.version), call.tensors[0].mask)


def _axes(call: Call) -> list[int]:
    axis = call.get("axis", -1)
    return sorted(axes_of([axis] if isinstance(axis, int) else axis, call.x.rank))


def _spread(b: Builder, weight: Value | None, x: Value, axes: list[int]) -> Value | None:
    return weight and b.reshape(weight, [size if axis in axes else 1 for axis, size in enumerate(x.shape)])


@lowers("BatchNormalization", mask="keeps")
def _batch_norm(b: Builder, call: Call) -> Value:
    x, axes = call.real, _axes(call)
    weights = [call.weight_if("scale"), call.weight_if("center"), call.weight(), call.weight()]
    scale, shift, mean, variance = (_spread(b, weight, x, axes) for weight in weights)
    assert mean and variance
    for _ in range(3 if call.get("renorm") else 0):
        call.array()  # statistics that only training reads
    return normalization.batch_norm(b, x, mean, variance, scale, shift, call["epsilon"])


@lowers("LayerNormalization", mask="keeps")
def _layer_norm(b: Builder, call: Call) -> Value:
    x, axes = call.real, _axes(call)
    y, _, factor = normalization.standardize(b, x, axes, call["epsilon"])
    if call.get("rms_scaling"):  # despite its name, this divides by the standard deviation
        call.ignore("scale", "center")
        return normalization.scale_and_shift(b, b.mul(x, factor), _spread(b, call.weight(), x, axes), None)
    scale, shift = (_spread(b, call.weight_if(key), x, axes) for key in ("scale", "center"))
    return normalization.scale_and_shift(b, y, scale, shift)


@lowers("RMSNormalization", mask="ends")
def _rms_norm(b: Builder, call: Call) -> Value:
    x = call.real
    return b.mul(b.mul(x, normalization.inverse_rms(b, x, _axes(call), call.get("epsilon", 1e-6))), call.weight())


@lowers("GroupNormalization")
def _group_norm(b: Builder, call: Call) -> Value:
    x, axis = call.real, axis_of(call["axis"], call.x.rank)
    groups = fixed(x.shape[axis], "the number of channels") if call["groups"] == -1 else call["groups"]
    y = normalization.standardize_groups(b, x, axis, groups, call["epsilon"])
    scale, shift = (weight and along(b, weight, axis, x.rank) for weight in map(call.weight_if, ("scale", "center")))
    return normalization.scale_and_shift(b, y, scale, shift)


def unit_length(b: Builder, x: Value, axes: list[int], least_square: float) -> Value:
    squares = reduce(b, "reduce_sum", b.mul(x, x), axes)
    return b.mul(x, b.op("rsqrt", shared.clip(b, squares, least_square, None)))


@lowers("UnitNormalization", mask="keeps")
def _unit_norm(b: Builder, call: Call) -> Value:
    return unit_length(b, call.real, _axes(call), 1e-12 if call.version == 2 else 1e-24)


@lowers("Normalization", mask="ends in Keras 2")
def _normalization(b: Builder, call: Call) -> Value:
    x, axes = call.real, _axes(call) if call["axis"] is not None else []
    if call.get("mean") is None:
        arrays = [call.array(), call.array(), call.array()][:2]  # the third counts the samples seen
    else:
        arrays = [_numbers(call[key]) for key in ("mean", "variance")]
    shape = [size if axis in axes else 1 for axis, size in enumerate(x.shape)]
    kept = [shape[axis] for axis in axes]
    mean, variance = (
        b.reshape(b.const(a, F32) if a.size == product(kept) else b.broadcast(b.const(a, F32), kept), shape)
        for a in arrays
    )
    deviation = shared.clip(b, b.op("sqrt", variance), 1e-7, None)
    return b.add(b.mul(x, deviation), mean) if call.get("invert") else b.pointwise("div", b.sub(x, mean), deviation)


def _numbers(setting: object) -> np.ndarray:
    return np.array(setting["config"]["value"] if isinstance(setting, dict) else setting, F32)


@lowers("Rescaling", mask="ends in Keras 2")
def _rescaling(b: Builder, call: Call) -> Value:
    return b.add(b.mul(call.real, _numbers(call["scale"])), _numbers(call.get("offset", 0)))
