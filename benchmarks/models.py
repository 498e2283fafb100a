"""The models that are measured, and where their files are."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from converter.zoo.jobs import Places
from converter.zoo.manifest import read_manifest
from converter.zoo.sources import find_model

ROOT = Path(__file__).resolve().parent.parent
ZOO = ROOT / "models/zoo.toml"
CACHE = ROOT / "build/benchmarks"


@dataclass(frozen=True)
class Model:
    title: str
    source: str  # a name in models/zoo.toml, or a path in the repository
    options: dict[str, Any] = field(default_factory=dict)
    frames: int | None = None  # of random input; for an unbounded time axis, also the length of a rival's call


_STREAM: dict[str, Any] = {"streaming": True}
_BY_16 = _STREAM | {"frames_per_step": 16}
_SILERO = _STREAM | {"input_shape": {"input": (1, 576)}, "fix": {"sr": 16000}}

DTLN = [Model("DTLN stage 1", "dtln_1", _STREAM, 50), Model("DTLN stage 2", "dtln_2", _STREAM, 50)]
HOST = [
    *DTLN,
    Model("Silero VAD", "silero_vad", _SILERO, 20),
    Model("GTCRN", "gtcrn", _STREAM, 8),
    Model("Small LSTM", "tests/data/keras3_lstm.onnx", _STREAM),
    Model("Small LSTM, softmax gate", "tests/data/keras3_lstm_softmax_gate.onnx", _STREAM),
    Model("Small LSTM, state as ports", "tests/data/torchscript_lstm_state_io.onnx", _STREAM),
    Model("Amplifier LSTM", "tests/data/torchscript_amp_lstm32.onnx", _STREAM, 2000),
    Model("Denoising GRU", "tests/data/torchscript_denoise_gru.onnx", _STREAM, 150),
    Model("ResNet-8", "resnet8_f32", frames=3),
    Model("Visual wake words", "vww_f32", frames=3),
    Model("MNIST LSTM", "mnist_lstm_f32", frames=8),
    Model("Keyword spotting, int8", "kws_int8", frames=4),
    Model("ResNet-8, int8", "resnet8_int8", frames=3),
    Model("Visual wake words, int8", "vww_int8", frames=3),
    Model("Anomaly detection, int8", "ad_int8", frames=8),
    Model("Micro speech, int8", "micro_speech_int8", frames=8),
    Model("Okay Nabu, int8", "okay_nabu_int8", frames=50),
    Model("DTLN, int8", "dtln_int8", _STREAM, 20),
    Model("Streaming wake word, int8, hop 1", "sww_int8", _STREAM | {"hop": 1}, 90),
    Model("Amplifier WaveNet, blocks of 64", "tests/data/amp_wavenet.onnx", _STREAM | {"frames_per_step": 64}, 4096),
    Model("Denoising GRU, blocks of 16", "tests/data/torchscript_denoise_gru.onnx", _BY_16, 160),
    Model("FireRed VAD, blocks of 16", "firered_vad", _BY_16, 2400),
]
BOARDS = [
    Model("Keyword spotting, int8", "kws_int8"),
    Model("ResNet-8, int8", "resnet8_int8"),
    Model("Visual wake words, int8", "vww_int8"),
    Model("Anomaly detection, int8", "ad_int8"),
    Model("Micro speech, int8", "micro_speech_int8"),
    Model("Streaming wake word, int8, whole window", "sww_int8"),
    Model("Streaming wake word, int8, hop 1", "sww_int8", _STREAM | {"hop": 1}),
    Model("MNIST LSTM, int8, streamed", "mnist_lstm_int8", _STREAM),
    Model("MNIST LSTM, streamed", "mnist_lstm_f32", _STREAM),
    Model("DTLN, int8", "dtln_int8", _STREAM),
]
CYCLES = [
    *BOARDS[:4],
    Model("Visual wake words, int8, `--max-ram 18K`", "vww_int8", {"max_ram": "18K"}),
    Model("ResNet-8, int8, `--max-ram 20K`", "resnet8_int8", {"max_ram": "20K"}),
    Model("DTLN stage 1, float", "dtln_1", _STREAM),
    Model("GTCRN, float", "gtcrn", _STREAM),
    Model("Silero VAD, float", "silero_vad", _SILERO),
]
SPREADING = [
    Model("Keyword spotting, int8, streamed", "kws_int8", _STREAM),
    Model("Keyword spotting, int8, streamed, `--max-latency 20`", "kws_int8", _STREAM | {"max_latency": 20}),
]


def find(model: Model, mirror: Path | None) -> Path:
    """A zoo model is downloaded once, or else found in the mirror under any name. Its hash must be the zoo's."""
    if (ROOT / model.source).is_file():
        return ROOT / model.source
    entry = next(entry for entry in read_manifest(ZOO).model if entry.name == model.source)
    mirrors = [mirror] if mirror else []
    places = Places(
        base=ZOO.parent, cache=CACHE, mirrors=mirrors, data=[], offline=False, skip_missing=False, reuse=False
    )
    return find_model(entry, places)
