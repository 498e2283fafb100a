"""Every layer between a mask and a layer that reads it, against the Keras that saved it."""

import re

import pytest

import frontends
from frontends.keras import supported
from midlevel_tosa.errors import Refusal
from tests.frontends.keras_support import Bench, assert_close
from tests.frontends.onnx_support import execute, floats

pytestmark = pytest.mark.filterwarnings("ignore")
N = 3  # every axis has this size, so that a mask of any rank broadcasts against the data
SEQUENCES = {"return_sequences": True}
MERGES = ["Add", "Average", "Subtract", "Multiply", "Maximum", "Minimum", "Concatenate"]
REFUSED = r"GroupNormalization|SpectralNormalization|Resizing|CenterCrop|Random\w+|ConvLSTM\dD"
REFUSED_IN_KERAS_3 = "Multiply|Maximum|Minimum"


@pytest.fixture(params=[("keras", "keras"), ("tf_keras", "h5")], ids="-".join)
def k(request, tmp_path):
    return Bench(*request.param, tmp_path)


def cases(k):
    """A kind of layer, the rank of its input, and a way to apply it that keeps the size of each axis."""
    L, K = k.layers, k.keras

    def one(kind, rank, *args, **kwargs):
        return kind, rank, lambda x, y: getattr(L, kind)(*args, **kwargs)(x)

    def nested(x, y):
        inner = K.Input(x.shape[1:])
        return K.Model(inner, L.Dense(3)(inner))(x)

    plain = "Identity ReLU LeakyReLU PReLU ELU ThresholdedReLU BatchNormalization LayerNormalization RMSNormalization"
    yield from (one(kind, 3) for kind in [*plain.split(), "UnitNormalization", "ActivityRegularization", "Masking"])
    noisy = "Dropout AlphaDropout GaussianDropout GaussianNoise SpatialDropout1D"
    yield from (one(kind, 3, 0.3) for kind in noisy.split())
    yield from (one("Activation", 3, name) for name in ("linear", "tanh"))
    yield from (one("Dense", 3, 3), one("EinsumDense", 3, "abc,cd->abd", (N, 3)), one("Softmax", 3))
    yield from (one("Normalization", 3, mean=1.0, variance=2.0), one("Rescaling", 3, 2.0, 1.0))
    yield from (one("GroupNormalization", 3, 1), one("Flatten", 2), one("RepeatVector", 2, 3))
    yield from (one("Reshape", 3, (N, 3)), one("Permute", 3, (1, 2)))
    yield one("MelSpectrogram", 2, fft_length=2, sequence_stride=1, num_mel_bins=N)
    yield one("STFTSpectrogram", 3, "real", frame_length=2, frame_step=1, fft_length=2, padding="same", window=None)
    yield "Embedding", 2, lambda x, y: L.Embedding(9, 3)(L.ReLU(8)(x))
    yield "SpectralNormalization", 3, lambda x, y: L.SpectralNormalization(L.Dense(3))(x)
    for n in (1, 2, 3):
        for kind in ("Conv{}D", "Conv{}DTranspose", "SeparableConv{}D"):
            yield one(kind.format(n), n + 2, 3, 2, padding="same")
        for kind in ("DepthwiseConv{}D", "MaxPooling{}D", "AveragePooling{}D"):
            yield one(kind.format(n), n + 2, 2, 1, padding="same")
        yield from (one(f"{kind}{n}D", n + 2, 0) for kind in ("ZeroPadding", "Cropping"))
        yield from (one(f"UpSampling{n}D", n + 2, 1), one(f"SpatialDropout{n}D", n + 2, 0.3))
        for kind in ("Max", "Average"):
            yield from (one(f"Global{kind}Pooling{n}D", n + 2), one(f"Adaptive{kind}Pooling{n}D", n + 2, N))
    yield from (one("Resizing", 4, N, 3), one("CenterCrop", 4, N, N), one("RandomFlip", 4))
    random = "Rotation Zoom Contrast Brightness Shear Hue Saturation Sharpness Grayscale Erasing"
    yield from (one(f"Random{kind}", 4, 0.2) for kind in random.split())
    yield one("RandomTranslation", 4, 0.1, 0.1)
    yield from (one(kind, 3, 3, **SEQUENCES) for kind in ("SimpleRNN", "GRU", "LSTM"))
    yield from (one(f"ConvLSTM{n}D", n + 3, N, 1, **SEQUENCES) for n in (1, 2))
    yield "RNN", 3, lambda x, y: L.RNN([L.GRUCell(2), L.LSTMCell(3), L.SimpleRNNCell(N)], **SEQUENCES)(x)
    yield "Bidirectional", 3, lambda x, y: L.Bidirectional(L.GRU(N, **SEQUENCES), "sum")(x)
    yield "TimeDistributed", 3, lambda x, y: L.TimeDistributed(L.Dense(N))(x)
    yield "TimeDistributed", 3, lambda x, y: L.TimeDistributed(K.Sequential([L.Dense(N), L.Rescaling(2.0, 1.0)]))(x)
    yield "Sequential", 3, lambda x, y: K.Sequential([L.Dense(3), L.Rescaling(2.0, 1.0)])(x)
    yield "Functional", 3, nested
    for kind in (*MERGES, "Attention", "AdditiveAttention"):
        yield kind, 3, lambda x, y, kind=kind: getattr(L, kind)()([x, y])
        yield kind, 3, lambda x, y, kind=kind: getattr(L, kind)()([x, L.Conv1D(3, 1)(y)])
    yield "Dot", 3, lambda x, y: L.Dot(2)([x, y])
    yield "MultiHeadAttention", 3, lambda x, y: L.MultiHeadAttention(2, 3)(x, y)
    yield "GroupQueryAttention", 3, lambda x, y: L.GroupQueryAttention(3, 2, 1)(x, y)
    o = K.ops if k.is_3 else pytest.importorskip("tensorflow")
    operators = [lambda x, y: x + y, lambda x, y: x[:, :], lambda x, y: o.cast(x, "float32"), lambda x, y: o.tanh(x)]
    operators += [lambda x, y: o.convert_to_tensor(x), lambda x, y: o.reshape(x, (N, N, N))]
    operators += [lambda x, y: o.stop_gradient(x), lambda x, y: o.tile(x, (1, 1, 1)), lambda x, y: o.squeeze(x)]
    yield from (("operator", 3, operator) for operator in operators)


def consumed(k, rank, apply, sources):
    """What the layers that read masks make of the result. Each case has its own masks, since a layer may take one."""
    if rank not in sources:
        arrays = [floats(*[N] * rank, seed=seed) for seed in (rank, 9)]
        arrays[0][..., 1, :] = arrays[1][..., 0, :] = 0
        sources[rank] = [k.input(array=array) for array in arrays]
    y = apply(*(k.layers.Masking()(source) for source in sources[rank]))
    readers = [k.layers.Softmax()] if set(y.shape) == {N} else []
    readers += [k.layers.GlobalAveragePooling1D()] if len(y.shape) == 3 else []
    return [y, *(reader(y) for reader in readers)]


def available(k):
    """The cases that this Keras has. Keras 2 cannot call a SpectralNormalization on a mask."""
    absent = () if k.is_3 else ("SpectralNormalization",)
    others = ("operator", "Sequential", "Functional")
    return [case for case in cases(k) if (hasattr(k.layers, case[0]) or case[0] in others) and case[0] not in absent]


def is_refused(k, kind):
    return re.fullmatch(REFUSED, kind) or (k.is_3 and re.fullmatch(REFUSED_IN_KERAS_3, kind))


def test_a_mask_passes_or_ends_as_in_keras(k):
    sources, outputs, kinds = {}, [], []
    for kind, rank, apply in available(k):
        if not is_refused(k, kind):
            outputs += (results := consumed(k, rank, apply, sources))
            kinds += [kind] * len(results)
    model = k.model([outputs, [x * 2.0 for x in k.inputs]])
    results = execute(frontends.load(k.save(model)), k.arrays)
    assert_close(results[: len(kinds)], k.expected(model)[: len(kinds)], kinds)


def test_the_other_layers_refuse_a_mask(k):
    for kind, rank, apply in available(k):
        if is_refused(k, kind):
            k.inputs, k.arrays = [], []
            outputs = consumed(k, rank, apply, {})
            with pytest.raises(Refusal, match="mask") as caught:
                frontends.load(k.save(k.model([outputs, k.inputs[1] * 2.0])))
            assert caught.value.location.kind == kind


def test_the_sweep_has_every_layer(k):
    """Cells are met within RNN, and the rest are other names of layers in the sweep."""
    left = {name for name in supported() if not name.startswith("ops.")} - {kind for kind, _, _ in cases(k)}
    cells = {"SimpleRNNCell", "GRUCell", "LSTMCell", "StackedRNNCells"}
    assert left == cells | {"InputLayer", "GroupedQueryAttention"}
