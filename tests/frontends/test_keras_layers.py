"""Each Keras layer over its options, against the Keras that saved it."""

import numpy as np
import pytest

import converter
from tests.frontends.keras_support import FORMATS, Bench, assert_close, flat, step
from tests.frontends.onnx_support import floats

pytestmark = pytest.mark.filterwarnings("ignore")
FIRST = {"data_format": "channels_first"}


@pytest.fixture(params=FORMATS, ids="-".join)
def k(request, tmp_path):
    return Bench(*request.param, tmp_path)


def test_activations(k):
    L, x = k.layers, k.input(array=floats(2, 3, 6, scale=4))
    names = "linear relu elu selu gelu mish swish tanh sigmoid softmax softplus softsign exponential hard_sigmoid"
    names += " leaky_relu relu6 log_softmax"
    if k.is_3:
        names += " celu glu hard_silu hard_tanh hard_shrink soft_shrink tanh_shrink log_sigmoid sparse_sigmoid"
        names += " sparse_plus squareplus"
    layers = [L.Activation(name) for name in names.split()]
    layers += [L.ReLU(), L.ReLU(6), L.ReLU(2.5, 0.1, 0.7), L.ReLU(None, 0.2), L.ReLU(threshold=1), L.ELU(0.7)]
    layers += [L.LeakyReLU(), L.LeakyReLU(0.05), L.PReLU(), L.PReLU(shared_axes=[1]), L.Softmax(1), L.Softmax([1, 2])]
    layers += [L.Dense(3, activation=L.LeakyReLU(0.1))] if k.path.suffix == ".keras" or not k.is_3 else []
    layers += [] if k.is_3 else [L.ThresholdedReLU(0.5)]
    k.check([layer(x) for layer in layers])


def test_dense_and_normalisation(k):
    L, x, ids = k.layers, k.input(2, 3, 5, 6), k.input(array=np.array([[0, 4, 2], [6, 1, 1]], np.int32))
    layers = [
        *(L.Dense(7, "tanh"), L.Dense(3, use_bias=False), L.EinsumDense("abcd,cde->abe", (3, 4), "relu", "be")),
        L.EinsumDense("...d,de->...e", 4, bias_axes="e"),
        *(L.BatchNormalization(), L.BatchNormalization(1, center=False), L.BatchNormalization(scale=False, epsilon=1)),
        *(L.LayerNormalization(), L.LayerNormalization([1, 3], center=False), L.UnitNormalization([1, 2])),
        *(L.GroupNormalization(2), L.GroupNormalization(-1, scale=False), L.GroupNormalization(3, axis=1)),
        *(L.Normalization(axis=2, mean=[1, 2, 3, 4, 5], variance=[2, 3, 4, 5, 6]), L.Rescaling(0.3, -1)),
        L.Normalization(axis=None, mean=2, variance=3, invert=True),
        *(L.Dropout(0.5), L.SpatialDropout2D(0.5), L.GaussianNoise(1), L.GaussianDropout(0.5), L.AlphaDropout(0.5)),
        *(L.Identity(), L.ActivityRegularization(0.1), L.RandomFlip(), L.RandomRotation(0.2)),
    ]
    layers += [L.RMSNormalization(), L.LayerNormalization(rms_scaling=True)] if k.is_3 else []
    layers += [L.SpectralNormalization(L.Dense(3))] if k.is_3 else []
    outputs = [layer(x) for layer in layers if k.path.suffix == ".keras" or "Random" not in type(layer).__name__]
    k.check([outputs, L.Embedding(7, 3)(ids)])


def test_adapted_normalization(k):
    x, layer = k.input(2, 5), k.layers.Normalization()
    layer.adapt(floats(9, 5))
    model = k.model(layer(x))
    k.save(model)
    layer.finalize_state()
    k.check(model)


def test_volumes(k):
    L, x = k.layers, k.input(2, 5, 4, 6, 3)
    layers = [
        *(L.Conv3D(5, (3, 2, 3), (2, 1, 2), "same", activation="relu"), L.Conv3DTranspose(2, (3, 2, 1), 2, "same")),
        *(L.MaxPooling3D(), L.AveragePooling3D(3, 2, "same"), L.GlobalAveragePooling3D(), L.GlobalMaxPooling3D()),
        *(L.ZeroPadding3D((1, 2, 0)), L.Cropping3D(((1, 0), (0, 2), (1, 1))), L.UpSampling3D((2, 1, 3))),
    ]
    layers += [L.AdaptiveAveragePooling3D((2, 3, 3)), L.AdaptiveMaxPooling3D(2)] if k.is_3 else []
    k.check([layer(x) for layer in layers])


def test_convolution_and_pooling(k):
    L, line, image = k.layers, k.input(1, 11, 6), k.input(1, 7, 8, 6)
    on_line = [
        *(L.Conv1D(5, 3, padding="causal", dilation_rate=2), L.Conv1D(4, 4, 2, "same", activation="relu")),
        *(L.DepthwiseConv1D(3, 2, "same", 2), L.SeparableConv1D(5, 2, dilation_rate=3, depth_multiplier=2)),
        *(L.Conv1DTranspose(3, 4, 3, "same"), L.Conv1DTranspose(3, 2, 3), L.Conv1DTranspose(3, 3, dilation_rate=2)),
        *(L.MaxPooling1D(3, 2, "same"), L.AveragePooling1D(4, 3, "same"), L.MaxPooling1D()),
        *(L.GlobalAveragePooling1D(), L.GlobalMaxPooling1D(keepdims=True), L.GlobalAveragePooling1D(**FIRST)),
    ]
    on_image = [
        *(L.Conv2D(5, (3, 2), (2, 1), "same"), L.Conv2D(4, 3, dilation_rate=(2, 1), use_bias=False)),
        *(L.Conv2D(4, 2, groups=2), L.DepthwiseConv2D((2, 3), depth_multiplier=2), L.SeparableConv2D(3, 3, 2, "same")),
        *(L.Conv2DTranspose(3, (3, 2), 2, "same"), L.Conv2DTranspose(2, 3, (2, 3), output_padding=1)),
        L.Conv2DTranspose(2, (3, 4), 2, "same", output_padding=1),
        *(L.MaxPooling2D((2, 3)), L.AveragePooling2D(3, 2, "same"), L.GlobalMaxPooling2D()),
        L.GlobalAveragePooling2D(keepdims=True, **FIRST),
    ]
    k.check([[layer(line) for layer in on_line], [layer(image) for layer in on_image]], compiled=k.path.suffix != ".h5")


def test_channels_first_and_adaptive_windows(tmp_path):
    k = Bench("keras", "keras", tmp_path)  # Keras 2 runs neither on a CPU
    L, x = k.layers, k.input(1, 3, 7, 8)
    layers = [L.Conv2D(5, 3, 2, "same", activation="softmax", **FIRST), L.MaxPooling2D(**FIRST)]
    layers += [L.AveragePooling2D(3, 2, "same", **FIRST), L.AdaptiveAveragePooling2D((2, 3)), L.AdaptiveMaxPooling2D(2)]
    k.check([layer(x) for layer in layers])


def test_reshaping_and_merging(k):
    L, line, other, image, row = k.layers, k.input(2, 5, 3), k.input(2, 5, 3), k.input(2, 4, 5, 3), k.input(2, 3)
    on_image = [
        *(L.Flatten(), L.Flatten(**FIRST), L.Reshape((-1, 6)), L.Permute((3, 1, 2)), L.ZeroPadding2D(((1, 2), (0, 3)))),
        *(L.Cropping2D(((1, 0), (1, 1)), **FIRST), L.UpSampling2D((2, 3)), L.UpSampling2D(2, interpolation="bilinear")),
        *(L.Resizing(7, 3), L.Resizing(3, 8, "nearest"), L.CenterCrop(3, 2)),
    ]
    merges = [L.Add(), L.Subtract(), L.Multiply(), L.Average(), L.Maximum(), L.Minimum(), L.Concatenate(1)]
    merges += [L.Concatenate(), L.Dot(1), L.Dot(-1, normalize=True)]
    outputs = [[layer(image) for layer in on_image], [layer([line, other]) for layer in merges]]
    outputs += [layer(line) for layer in (L.ZeroPadding1D((2, 1)), L.Cropping1D((1, 2)), L.UpSampling1D(3))]
    k.check([outputs, L.RepeatVector(4)(row), L.Add()([line, row, other]), L.Dot((2, 1))([line, row])])


def test_recurrent(k):
    L, x, h, c = k.layers, k.input(2, 4, 3), k.input(2, 5), k.input(2, 5)
    whole = {"return_sequences": True, "return_state": True}
    layers = [
        L.SimpleRNN(5, "relu", go_backwards=True, **whole),
        L.LSTM(5, "softsign", "hard_sigmoid", use_bias=False),
        *(L.GRU(5, reset_after=False, go_backwards=True), L.GRU(5, "elu", **whole), L.RNN(L.GRUCell(5))),
        L.RNN([L.LSTMCell(4), L.GRUCell(3), L.LSTMCell(2)], return_sequences=True),
        L.Bidirectional(
            L.GRU(2, return_sequences=True), backward_layer=L.LSTM(2, return_sequences=True, go_backwards=True)
        ),
        *(L.Bidirectional(L.SimpleRNN(2, **whole), mode) for mode in ("sum", "mul", "ave", None)),
        L.TimeDistributed(L.Dense(2)),
    ]
    outputs = [[layer(x) for layer in layers], L.LSTM(5, **whole)(x, initial_state=[h, c])]
    k.check([outputs, L.Bidirectional(L.GRU(5))(x, initial_state=[h, c])])


def test_conv_lstm(k):
    L, video, lines = k.layers, k.input(1, 3, 5, 6, 2), k.input(2, 3, 7, 2)
    outputs = [L.ConvLSTM2D(3, (2, 3), padding="same", return_sequences=True, return_state=True)(video)]
    outputs += [L.ConvLSTM2D(2, 2, strides=2, go_backwards=True)(video), L.ConvLSTM1D(3, 3, dilation_rate=2)(lines)]
    k.check([outputs, L.TimeDistributed(L.Conv2D(3, 2))(video)], compiled=k.path.suffix != ".h5")


def test_state_lasts_between_calls(k):
    L, x = k.layers, k.input(2, 3, 4)
    y = L.Bidirectional(L.GRU(3, stateful=True))(L.LSTM(5, stateful=True, return_sequences=True)(x))
    model = k.model(y)
    loaded = converter.convert(k.save(model)).load()
    for seed in range(3):
        arrays = [floats(2, 3, 4, seed=seed)]
        assert_close(step(loaded, arrays), k.expected(model, arrays), ["y"])


def test_masks(k):
    array = floats(2, 6, 3)
    array[0, [0, 3]] = array[1, 4:] = 2
    L, h = k.layers, k.input(2, 4)
    x = L.Dense(3)(L.Masking(2)(k.input(array=array)))
    words = L.Embedding(5, 3, mask_zero=True)(
        k.input(array=np.array([[1, 0, 2, 0, 4, 0], [0, 3, 3, 1, 0, 2]], "int32"))
    )
    explicit = {"mask": k.input(array=(array != 2).any(-1))} if k.is_3 else {}
    outputs = [
        L.GRU(4, return_sequences=True)(x, initial_state=h, **explicit),
        L.LSTM(4, go_backwards=True, return_sequences=True, return_state=True)(words),
        L.SimpleRNN(2)(L.Bidirectional(L.LSTM(2, return_sequences=True))(x)),
        L.Bidirectional(L.GRU(2))(words),
        L.RNN(L.GRUCell(2), zero_output_for_mask=True)(x),
        L.GlobalAveragePooling1D()(L.TimeDistributed(L.Dense(2))(x)),
        *(L.GRU(2)(merge([x, words])) for merge in (L.Add(), L.Concatenate())),
        L.GlobalAveragePooling1D()(L.Conv1D(2, 1)(x)),
        L.GlobalAveragePooling1D()(L.Attention()([x, words])),
    ]
    k.check(outputs)


def test_masked_attention(k):
    L, ids = k.layers, k.input(array=np.array([[1, 0, 2, 0, 4, 0], [0, 3, 3, 1, 0, 2]], "int32"))
    a, b, c, d, e = (L.Embedding(5, 3, mask_zero=True)(ids) for _ in range(5))
    dropped = L.Dropout(0.1)(d)
    outputs = [
        L.MultiHeadAttention(2, 3)(a, b, return_attention_scores=True),
        L.GRU(2)(L.Add()([c, L.MultiHeadAttention(2, 3)(c, c)])),
        L.GRU(2)(L.Add()([d, L.MultiHeadAttention(2, 3, dropout=0.1)(dropped, dropped)])),
        L.GRU(2)(L.Add()([e, L.MultiHeadAttention(2, 3)(*[L.LayerNormalization()(e)] * 2)])),
    ]
    k.check(outputs)


def test_attention(k):
    L, q, v, key, image = k.layers, k.input(2, 4, 5), k.input(2, 3, 5), k.input(2, 3, 5), k.input(1, 2, 3, 5)
    allowed = k.input(array=np.tile(np.array([[1, 0, 1]], bool), (2, 4, 1)))
    outputs = [
        L.Attention(use_scale=True)([q, v, key], return_attention_scores=True),
        L.Attention(use_scale=True, score_mode="concat")([q, q], use_causal_mask=True),
        L.AdditiveAttention()([q, v]),
        L.MultiHeadAttention(3, 2, 4, output_shape=(2, 3))(q, v, key, return_attention_scores=True),
        L.MultiHeadAttention(2, 3, use_bias=False)(q, q, use_causal_mask=True),
        L.MultiHeadAttention(2, 3)(query=q, value=v, attention_mask=allowed),
        *(L.MultiHeadAttention(2, 3, attention_axes=axes)(image, image) for axes in (None, (2,))),
    ]
    if k.is_3:
        outputs += [L.GroupQueryAttention(3, 4, 2, use_gate=True)(q, v)]
        outputs += [L.MultiHeadAttention(2, 3, sliding_window=2, use_gate=True)(q, q)]
    k.check(outputs)


def test_nested_and_shared_layers(k):
    L, a, b = k.layers, k.input(1, 5, 3, time=True), k.input(1, 3)
    shared, frozen, inner = L.Dense(3), L.Dense(3, trainable=False), k.keras.Input((3,))
    block = k.keras.Sequential([k.keras.Input((3,)), L.BatchNormalization(), frozen, L.Dense(3)])
    within = shared if k.is_3 else L.Dense(3)  # Keras 2 saves a layer that two models share with the wrong inputs
    pair = k.keras.Model(inner, [block(inner), within(L.BatchNormalization()(inner))])
    steps = k.keras.Sequential([k.keras.Input((3,)), L.BatchNormalization(), L.Dense(3)])
    first = pair(shared(b))
    k.check([first, pair(first[0]), shared(L.GRU(3)(L.TimeDistributed(steps)(a)))])


def test_sequential(k):
    L = k.layers
    k.input(1, 9, 3)
    model = k.keras.Sequential([L.Conv1D(4, 3, input_shape=(9, 3)), L.LSTM(3), L.Dense(2, "softmax")])
    k.check(model, compiled=True)


def test_operators(k):
    x, y = k.input(2, 4, 6), k.input(2, 4, 6)
    outputs = [
        x + y,
        2 - x,
        x * np.arange(6, dtype="f"),
        x / 3,
        -x,
        abs(x) ** 1.5,
        x > y,
        x[:, -1],
        x[..., None, 1:5:2],
    ]
    if k.is_3:
        o = k.keras.ops
        outputs += [o.mean(x, 1), o.max(x, (1, 2), keepdims=True), o.std(x, -1), o.concatenate([x, y], 1)]
        outputs += [o.split(x, [1, 4], 2), o.leaky_relu(x), o.hard_sigmoid(x), o.clip(x, -1, 0.5), o.repeat(x, 2, 1)]
        outputs += [o.einsum("abc,adc->abd", x, y), o.swapaxes(x, 0, 2), o.flip(x, 1), o.take(x, np.array([2, 0]), 1)]
    else:
        o = pytest.importorskip("tensorflow")
        outputs += [o.reduce_mean(x, 1), o.reduce_max(x, (1, 2), keepdims=True), o.concat([x, y], 1)]
        outputs += [o.split(x, [1, -1, 2], 2), o.nn.leaky_relu(x, 0.1), o.clip_by_value(x, -1, 0.5)]
        outputs += [o.matmul(x, y, transpose_b=True), o.nn.l2_normalize(x, -1), o.gather(x, [2, 0], axis=1)]
    outputs += [o.reshape(x, (2, -1, 3)), o.transpose(x, (0, 2, 1)), o.expand_dims(x, -1), o.squeeze(x[:, :1], 1)]
    outputs += [o.stack([x, y], 1), o.unstack(x, axis=1), o.pad(x, [[0, 0], [1, 2], [0, 1]]), o.tile(x, (1, 2, 1))]
    outputs += [o.where(x > 0, x, y), o.maximum(x, 0.2), o.sqrt(o.square(x)), o.exp(x), o.argmax(x, 2), o.tanh(x)]
    k.check(flat([outputs, o.cast(x * 3, "int32"), o.matmul(x, o.transpose(y, (0, 2, 1)))]))
