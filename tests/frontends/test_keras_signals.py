"""Keras's signal layers and its further operators, and `tf.signal`, against Keras and TensorFlow."""

from functools import partial

import numpy as np
import pytest
import tensorflow as tf

import converter
from midlevel_tosa.errors import Refusal
from tests.frontends.keras_support import Bench, assert_close, flat
from tests.frontends.onnx_support import floats

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture
def k(tmp_path):
    return Bench("keras", "keras", tmp_path)


def assert_streams(path, x, expected):
    """With time on axis 1, and no layer buffered."""
    result = converter.convert(path, streaming=True)
    assert not result.warnings
    loaded = result.load()
    calls = [loaded.step(x[:, t : t + 1]) for t in range(x.shape[1])] + loaded.flush()
    given = [np.concatenate([call[i] for call in calls if call[i] is not None], 1) for i in range(len(expected))]
    assert_close(given, expected, range(len(expected)))


def test_spectrogram_layers(k):
    L, x, rows = k.layers, k.input(2, 37, 3), k.input(2, 3, 37)
    spectrogram = partial(
        L.STFTSpectrogram, window=None
    )  # a named one needs SciPy, and the weights are replaced anyway
    outputs = [spectrogram(mode, 6, 4)(x) for mode in ("log", "magnitude", "psd", "real", "imag", "angle")]
    outputs += [spectrogram("stft", 7, padding="same", expand_dims=expand)(x) for expand in (False, True)]
    outputs += [spectrogram("psd", 8, expand_dims=e, data_format="channels_first")(rows) for e in (False, True)]
    outputs += [L.MelSpectrogram(16, 5, 11, num_mel_bins=3, top_db=9, ref_power=2)(rows)]
    k.check([outputs, L.MelSpectrogram(12, 5, None, "hamming", 800, 3, 50, 350, False, mag_exp=1)(rows)])


def test_signal_operators(k):
    o, x, y = k.keras.ops, k.input(2, 5, 33), k.input(2, 5, 33)
    outputs = [o.extract_sequences(x, 7, 3), o.fft((x, y)), o.fft2((x, y)), o.ifft2((x, y)), o.rfft(x), o.rfft(x, 64)]
    outputs += [o.irfft((x, y)), o.irfft((x, y), 21), o.stft(x, 7, 3, 10), o.stft(x, 6, 3, 8, None, False)]
    outputs += [
        o.stft(x, 4, 5, 8, [1, 2, 3, 0.5]),
        o.istft((x, y), 50, 13, 64),
        o.istft((x, y), 64, 16, 64, 70, "hamming"),
    ]
    k.check([outputs, o.istft((x, y), 64, 70, 64, window=None, center=False)])


def test_an_stft_and_its_inverse_stream(k):
    o, x = k.keras.ops, k.input(1, 53, time=True)
    real, imaginary = o.stft(x, 12, 5, 16)
    gain = k.layers.GRU(9, return_sequences=True)(o.hypot(real, imaginary))
    model = k.model(o.istft((real * gain, imaginary * gain), 12, 5, 16))
    assert_streams(k.save(model), k.arrays[0], k.expected(model))


def test_numeric_operators(k):
    o, x, y = k.keras.ops, k.input(2, 3, 5), k.input(2, 3, 5)
    ids, small = k.input(array=np.random.default_rng(0).integers(0, 3, (2, 3, 5), np.int32)), o.tanh(x) * 0.9
    outputs = [f(small) for f in (o.log1p, o.expm1, o.sinh, o.cosh, o.tan, o.arcsin, o.arccos, o.arctan, o.arctanh)]
    outputs += [f(small + 2) for f in (o.arcsinh, o.arccosh, o.log2, o.log10, o.exp2, o.trunc, o.round, o.ravel)]
    outputs += [f(x, y) for f in (o.arctan2, o.logaddexp, o.floor_divide, o.mod, o.outer)]
    outputs += [o.divide_no_nan(x, o.relu(y)), o.round(x, 1), o.mod(ids - 5, 3), o.cumsum(x), o.cumprod(x, -1)]
    outputs += [o.cumsum(ids, 1), o.cumsum(x > 0, 1), o.logsumexp(x, 1), o.logsumexp(x, (0, 2), True), o.argmin(x, 1)]
    outputs += [o.top_k(x, 2), o.norm(x, axis=1), o.norm(x, 1, -1, True), o.normalize(x), o.normalize(x, 1, 1)]
    outputs += [o.moments(x, [1]), o.rms_normalization(x, floats(5)), o.layer_normalization(x, floats(5), floats(5))]
    outputs += [o.diff(x, 2), o.roll(x, 2, -1), o.roll(x, (-1, 7), (1, 2)), o.roll(x, 4), o.moveaxis(x, (0, 1), (2, 0))]
    outputs += [o.slice(x, (0, 1, 2), (2, 2, 3)), o.tril(x), o.triu(x, -1), o.dot(x, floats(5, 3)), o.one_hot(ids, 3)]
    outputs += [
        o.tensordot(x, y, ([1, 0], [1, 0])),
        o.tensordot(x, floats(3, 5, 2)),
        o.take_along_axis(x, ids[..., :1], 1),
    ]
    q, v = o.reshape(x, (1, 3, 2, 5)), o.reshape(y, (1, 3, 2, 5))
    outputs += [o.dot_product_attention(q, v, v * 2, is_causal=True)]
    k.check([outputs, o.dot_product_attention(q, v, q, floats(1, 2, 3, 3), floats(1, 2, 3, 3, seed=1) > -1, 0.3)])


def test_running_sums_of_keras_2(tmp_path):
    k = Bench("tf_keras", "h5", tmp_path)
    x = k.input(2, 3, 5)
    k.check([tf.cumsum(x), tf.cumsum(x, -1, True, True), tf.math.cumprod(x, axis=1, exclusive=True)])


def saved(folder, function, shape):
    module = tf.Module()
    module.serve = tf.function(function, input_signature=[tf.TensorSpec(shape)])
    tf.saved_model.save(module, str(folder), signatures=module.serve)
    return folder


def test_tf_signal_streams_with_a_free_length(tmp_path):
    def enhance(x):
        z = tf.signal.stft(x, 60, 25, 64)
        cepstrum = tf.signal.mfccs_from_log_mel_spectrograms(tf.math.log(tf.abs(z) + 1))
        w = tf.complex(tf.abs(z), 0.0) * tf.exp(tf.complex(0.0, 2 * tf.math.angle(z)))
        w = tf.signal.ifft(tf.signal.fft(w) * tf.cast(tf.sigmoid(cepstrum), tf.complex64)) - tf.math.conj(z) / (w + 99j)
        low, high = tf.split(w, [4, 29], -1)
        w = tf.concat([tf.pad(high[..., 1:], [[0, 0], [0, 0], [0, 1]]), tf.reverse(low, [2])], -1)
        w += tf.reduce_sum(tf.stack([w, z], 3), 3)
        return tf.signal.inverse_stft(w, 60, 25, 64, tf.signal.inverse_stft_window_fn(25)), cepstrum

    x = floats(1, 177)
    assert_streams(saved(tmp_path, enhance, (1, None)), x, [y.numpy() for y in flat(enhance(x))])


def test_an_operator_that_tflite_lacks_is_named(tmp_path):
    with pytest.raises(Refusal, match=r"cannot express.*Digamma"):
        converter.convert(saved(tmp_path, lambda x: tf.math.digamma(x), (1, 5)))
