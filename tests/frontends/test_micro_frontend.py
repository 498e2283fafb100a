"""library/micro_frontend.lus gives the bits of pymicro-features and of TensorFlow's op."""

import math
import re
import wave
from pathlib import Path

import numpy as np
import pytest

import converter
from converter.cli import main
from frontends import lustre
from midlevel_tosa.errors import Refusal
from tests.converter.random_models import needs_board
from tests.frontends.micro_features import pymicro_features

ROOT = Path(__file__).parents[2]
LIBRARY = Path(lustre.__file__).with_name("library") / "micro_frontend.lus"
SPEECH = ROOT / "models" / "spoken_digits" / "firmware" / "digits.wav"


def program(folder, step=160, **settings):
    named = "".join(f", {name} = {str(value).lower()}" for name, value in settings.items())
    (folder / "front.lus").write_text(f"""include "micro_frontend";
        node main(x: int16^{step}) returns (ready: bool; y: uint16^{settings.get("num_channels", 40)} when ready)
        let (ready, y) = micro_frontend(x{named}); tel""")
    return folder / "front.lus"


def hard_sounds(length):
    """Each is `length` samples long. A lone -32768 is the peak that TensorFlow overlooks."""
    rng, t = np.random.default_rng(0), np.arange(length)
    parts = [np.zeros(length), np.full(length, -32768), np.full(length, 32767), rng.choice([-32768, 32767], length)]
    parts += [np.where(t // half % 2, 32767, -32768) for half in (1, 2, 9, 37)]
    parts += [rng.normal(0, level, length) for level in (30000, 0.4, 3, 100, 3000)]
    parts += [np.where(t % 401 == 0, -32768, rng.integers(-3, 4, length)), 32767 * np.sin(1.5 * t * t / length)]
    return np.concatenate(parts).clip(-32768, 32767).astype(np.int16)


def features(path, samples, step=160):
    model = converter.convert(path).load()
    return np.array([y for _, y in map(model.step, samples.reshape(-1, step)) if y is not None])


def test_a_long_stream_has_the_bits_of_pymicro_features(tmp_path):
    with wave.open(str(SPEECH)) as file:
        speech = np.frombuffer(file.readframes(file.getnframes() // 160 * 160), "<i2")
    samples = np.concatenate([speech, hard_sounds(160 * 500), speech // 64])
    np.testing.assert_array_equal(
        features(program(tmp_path), samples) * np.float32(1 / 25.6), pymicro_features(samples)
    )


@pytest.mark.parametrize("target", [pytest.param(name, marks=needs_board(name)) for name in ("cortex-m4", "cortex-m0")])
def test_so_do_microcontrollers_without_any_float(target, tmp_path):
    samples, path = hard_sounds(160 * 8), program(tmp_path)
    np.save(tmp_path / "x.npy", samples.reshape(-1, 160))
    with pytest.raises(SystemExit, match="0"):
        main(["run", str(path), "--target", target, "-i", str(tmp_path / "x.npy"), "-o", str(tmp_path / "y.npz")])
    np.testing.assert_array_equal(np.load(tmp_path / "y.npz")["y"] * np.float32(1 / 25.6), pymicro_features(samples))
    converter.convert(path, emit="lus").save(tmp_path / "printed")
    assert "f32" not in (tmp_path / "printed" / "front.lus").read_text()


SETTINGS = {
    "micro_speech": {"window_step": 20},
    "odd sizes": {"sample_rate": 22050, "window_size": 25, "window_step": 7, "num_channels": 13, "enable_pcan": False},
    "no padding, and empty channels": {
        "window_size": 16,
        "num_channels": 81,
        "lower_band_limit": 0.0,
        "scale_shift": 13,
    },
    "a short FFT": {
        "sample_rate": 8000,
        "window_size": 4,
        "window_step": 4,
        "num_channels": 3,
        "upper_band_limit": 3.3e3,
    },
    "plain roots": {"window_size": 64, "enable_pcan": False, "enable_log": False, "min_signal_remaining": 1.0},
    "overflows": {
        "smoothing_bits": 15,
        "gain_bits": 17,
        "pcan_strength": 0.3,
        "pcan_offset": 0.0,
        "odd_smoothing": 1.0,
    },
}


@pytest.mark.parametrize("name", SETTINGS)
def test_other_settings_have_the_bits_of_tensorflows_op(name, tmp_path):
    op = pytest.importorskip("tensorflow.lite.experimental.microfrontend.python.ops.audio_microfrontend_op")
    settings = {"sample_rate": 16000, "window_size": 30, "window_step": 10, "num_channels": 40} | SETTINGS[name]
    step = settings["window_step"] * settings["sample_rate"] // 1000
    samples = hard_sounds(step * 40)
    ours = features(program(tmp_path, step, like='"tensorflow"', **settings), samples, step)
    theirs = op.audio_microfrontend(pytest.importorskip("tensorflow").constant(samples), **settings)
    np.testing.assert_array_equal(ours, theirs.numpy())


def test_the_root_is_the_nearest_on_both_sides_of_each_threshold(tmp_path):
    roots = np.concatenate([np.arange(1, 70_000), np.random.default_rng(0).integers(70_000, 1_500_000, 30_001)])
    x = np.stack([roots * roots - roots, roots * roots - roots + 1, roots * roots], 1).reshape(-1, 1000)
    node = "node main(a, b: int^1000) returns (y: int^1000) let y = _root(a, b); tel"
    (tmp_path / "root.lus").write_text(LIBRARY.read_text() + node)
    model, high = converter.convert(tmp_path / "root.lus").load(), x >> 12
    ours = [
        model.step(np.int32(a), np.int32(b))[0]
        for a, b in zip(x // 2048 - high % 7, x % 2048 + high % 7 * 2048, strict=True)
    ]
    nearest = np.array([(math.isqrt(4 * n) + 1) // 2 for n in x.ravel().tolist()]).reshape(x.shape)
    np.testing.assert_array_equal(ours, np.where(x < 2**32, np.minimum(nearest, 65535), nearest))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"window_step": 20}, "has 320 samples, not 160"),
        ({"window_size": 5}, "window_step is longer than window_size"),
        ({"window_size": 2_000_000_000}, "Give it from 3 to 8,192"),
        ({"sample_rate": 0}, "Give it from 3 to 8,192"),
        ({"upper_band_limit": 8000}, "reaches the spectrum's last bin"),
        ({"lower_band_limit": 7600}, "Give a rising band below 8000 Hz"),
        ({"lower_band_limit": 7499.999}, "too narrow for 40 channels"),
        ({"window_size": 400, "num_channels": 2}, "over 512 bins wide"),
        ({"even_smoothing": 1.5}, "not from 0 to 1"),
        ({"scale_shift": -1}, "Give from 0 to 31"),
        ({"gain_bits": 14}, "smoothing_bits from 3 and gain_bits from 15"),
        ({"gain_bits": 32}, "Give from 0 to 31"),
        ({"pcan_offset": -1}, "Give an offset of 0 or more"),
    ],
)
def test_settings_that_cannot_be_matched_are_refused_at_the_call(settings, message, tmp_path):
    with pytest.raises(Refusal, match=f"front.lus:3:.*{re.escape(message)}"):
        lustre.load(program(tmp_path, **settings))


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("leading_zeros(x)", "leading_zeros cannot take int16^8"),
        ("fixed_rfft(x[0..5])", "padded to a power of two"),
        ("fixed_rfft(x, 1.0)", "the shift of fixed_rfft is float"),
    ],
)
def test_the_fixed_point_built_ins_check_their_types(expression, message, tmp_path):
    (tmp_path / "p.lus").write_text(f"node main(x: int16^8) returns (a, b: int16^5) let (a, b) = {expression}; tel")
    with pytest.raises(Refusal, match=re.escape(message)):
        lustre.load(tmp_path / "p.lus")
