"""Tells Keras's own layers and activations from a user's that have the same names.

A user may name a class `LayerNormalization`, or a function `leaky_relu`. What the file shows depends on its writer:

    {"module": null, "class_name": "LayerNormalization", ...}       an archive names each class's module
    {"class_name": "LayerNormalization", "config": {"epsilon": 1}}  an `.h5` file does not, but `axis` is missing
    "activation": "leaky_relu"                                      before Keras 3.16, nothing at all

Where the file cannot tell, the name is the user's if --custom-objects defines it, and otherwise the built-in's.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, TypeAlias

Release: TypeAlias = tuple[int, ...]
"""The major and minor number of the Keras that wrote a file. Some files give only the first."""

KERAS = ("keras", "tf_keras")
ACTIVATIONS = ("activation", "recurrent_activation")
MODELS = ("Sequential", "Functional", "Model")

# The last release that is known to lack each name.
_LACKING: dict[Release, str] = {
    (2, 2): "swish",
    (2, 3): "gelu|MultiHeadAttention",
    (2, 6): "UnitNormalization|RandomBrightness|DepthwiseConv1D",
    (2, 10): "GroupNormalization|Identity",
    (2, 12): "mish|SpectralNormalization",
    (2, 99): "hard_silu|hard_swish|Group(ed)?QueryAttention|MelSpectrogram",
    (3, 6): "celu|glu|hard_tanh|(hard|soft|tanh)_shrink|log_sigmoid|sparse_plus|squareplus"
    "|Random(Shear|Hue|Saturation|Sharpness|Grayscale)|STFTSpectrogram",
    (3, 8): "sparse_sigmoid|RMSNormalization|RandomErasing",
    (3, 12): r"Adaptive(Average|Max)Pooling\dD",
}

# The settings that a built-in writes in every release from the given one on. `a|b` is one that was renamed.
_SETTINGS: list[tuple[str, Release, str]] = [
    ("Dense", (2,), "units activation use_bias"),
    ("EinsumDense", (2,), "equation output_shape activation bias_axes"),
    ("Embedding", (2,), "input_dim output_dim mask_zero"),
    ("Masking", (2,), "mask_value"),
    (r"(Alpha|Gaussian|Spatial)?Dropout(\dD)?", (2,), "rate"),
    ("GaussianNoise", (2,), "stddev"),
    ("Random(Flip|Rotation|Zoom|Translation|Contrast|Brightness|Shear|Hue|Saturation|Sharpness|Erasing)", (2,), "seed"),
    ("Activation", (2,), "activation"),
    ("ReLU", (2,), "max_value"),
    ("LeakyReLU", (2,), "alpha|negative_slope"),
    ("PReLU", (2,), "shared_axes"),
    ("ThresholdedReLU", (2,), "theta"),
    ("Softmax|Concatenate|UnitNormalization|Normalization", (2,), "axis"),
    ("(Batch|Layer)Normalization", (2,), "axis epsilon center scale"),
    ("GroupNormalization", (2,), "groups axis epsilon center scale"),
    ("RMSNormalization", (2,), "axis epsilon"),
    ("SpectralNormalization", (2,), "layer power_iterations"),
    ("Rescaling", (2,), "scale"),
    ("STFTSpectrogram", (2,), "mode frame_length frame_step scaling"),
    ("MelSpectrogram", (2,), "fft_length sequence_stride num_mel_bins"),
    (r"(Depthwise|Separable)?Conv(LSTM)?\dD(Transpose)?", (2,), "kernel_size strides padding activation use_bias"),
    (r"(Max|Average)Pooling\dD", (2,), "pool_size strides padding"),
    (r"Flatten|Global(Max|Average)Pooling\dD", (2, 3), "data_format"),
    (r"Adaptive(Max|Average)Pooling\dD", (2,), "output_size data_format"),
    ("Reshape", (2,), "target_shape"),
    ("Permute", (2,), "dims"),
    ("RepeatVector", (2,), "n"),
    (r"ZeroPadding\dD", (2,), "padding"),
    (r"Cropping\dD", (2,), "cropping"),
    (r"UpSampling\dD", (2,), "size"),
    ("Resizing", (2,), "height width interpolation"),
    ("CenterCrop", (2,), "height width"),
    ("(Additive)?Attention", (2,), "use_scale"),
    ("MultiHeadAttention", (2,), "num_heads key_dim value_dim use_bias attention_axes"),
    ("Group(ed)?QueryAttention", (2,), "head_dim num_query_heads num_key_value_heads"),
    ("Dot", (2,), "axes normalize"),
    ("(SimpleRNN|GRU|LSTM)(Cell)?", (2,), "units activation use_bias"),
    ("(GRU|LSTM)(Cell)?", (2,), "recurrent_activation"),
    (r"RNN|SimpleRNN|GRU|LSTM|ConvLSTM\dD", (2,), "return_sequences go_backwards stateful"),
    ("RNN", (2,), "cell"),
    ("StackedRNNCells", (2,), "cells"),
    ("Bidirectional", (2,), "layer merge_mode"),
    ("TimeDistributed", (2,), "layer"),
    ("|".join(MODELS), (2,), "layers"),
]


class Origin(Enum):
    LIBRARY = auto()
    """Keras, or for a function also TensorFlow."""
    USER = auto()
    UNKNOWN = auto()


@dataclass(frozen=True)
class Symbol:
    """A class or a function that a file names."""

    name: str
    origin: Origin
    module: str = ""


def is_operation(entry: dict[str, Any], release: Release) -> bool:
    """One of `keras.ops`, whose class may have a layer's name. Only layers say whether they are trainable."""
    if module := entry.get("module"):
        return ".ops" in module
    is_bare = release[0] == 3 and "trainable" not in entry["config"] and entry["class_name"] not in MODELS
    return is_bare and not entry["class_name"].startswith(("InputLayer", "SpatialDropout"))


def class_of(entry: dict[str, Any], release: Release) -> Symbol:
    name, config, module = entry["class_name"], entry["config"], entry.get("module") or ""
    if module:
        is_keras = module.partition(".")[0] in KERAS and (name not in MODELS or "layers" in config)
        return Symbol(name, Origin.LIBRARY if is_keras else Origin.USER, module)
    # Keras leaves out the module of whatever a script defines itself, but registers its name.
    is_own = entry.get("registered_name") or _is_too_new(name, release) or lacks_settings(entry, release)
    return Symbol(name, Origin.USER if is_own else Origin.UNKNOWN)


def function_of(setting: Any, release: Release) -> Symbol | None:
    """The function that an activation setting names, unless it holds a layer or code."""
    if isinstance(setting, str):
        if release >= (3, 16):  # these write any other function as a dictionary
            return Symbol(setting, Origin.LIBRARY, "keras.activations")
        return Symbol(setting, Origin.USER if _is_too_new(setting, release) else Origin.UNKNOWN)
    if not isinstance(setting, dict) or setting.get("class_name") != "function":
        return None
    module = setting.get("module") or ""
    is_library = module.partition(".")[0] in (*KERAS, "tensorflow")
    return Symbol(setting["config"], Origin.LIBRARY if is_library else Origin.USER, module)


def lacks_settings(entry: dict[str, Any], release: Release) -> bool:
    """Whether it lacks one that the built-in of its name always writes."""
    name, config = entry["class_name"], entry["config"]
    if not isinstance(config, dict) or is_operation(entry, release):
        return False
    rows = (keys for pattern, since, keys in _SETTINGS if release >= since and re.fullmatch(pattern, name))
    return any(config.keys().isdisjoint(key.split("|")) for keys in rows for key in keys.split())


def _is_too_new(name: str, release: Release) -> bool:
    latest = release if release[1:] else (release[0], 99)
    return any(latest <= last and re.fullmatch(names, name) for last, names in _LACKING.items())


def entries(description: Any) -> Iterator[dict[str, Any]]:
    """Each object in a description, at any depth. The caller may change one before the walk enters it."""
    if isinstance(description, dict):
        if isinstance(description.get("class_name"), str) and isinstance(description.get("config"), dict):
            yield description
        description = list(description.values())
    if isinstance(description, list):
        for part in description:
            yield from entries(part)
