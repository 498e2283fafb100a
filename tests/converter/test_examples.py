"""The programs in models/examples do what their README says."""

import runpy
import wave
from pathlib import Path

import numpy as np
import pytest

import converter
from converter.cli import main
from tests.converter.random_models import needs_board

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "models" / "examples"
VOCODER, DIGITS = EXAMPLES / "vocoder.lus", EXAMPLES / "spoken_digits.lus"
SPEECH = ROOT / "models" / "spoken_digits" / "firmware" / "digits.wav"
DATASET = ROOT.parent / "shared" / "data" / "spoken_digits_8k.npz"
RATE, HOP, DELAY = 44100, 256, 768


@pytest.fixture(scope="module")
def vocoder():
    program = converter.convert(VOCODER).load()

    def play(sound, pitch, volume=1, mute=False):
        program.reset()
        ticks = sound.astype(np.float32).reshape(-1, HOP)
        mutes = np.broadcast_to(mute, len(ticks))
        settings = np.float32(pitch), np.float32(volume)
        return np.concatenate([program.step(x, *settings, muted)[0] for x, muted in zip(ticks, mutes, strict=True)])

    return play


@pytest.fixture(scope="module")
def listener():
    return converter.convert(DIGITS).load()


def tone(hertz, ticks=100):
    return 0.4 * np.sin(2 * np.pi * hertz / RATE * np.arange(ticks * HOP))


def spectrum(sound):
    """The power of each hertz, once the sound has settled."""
    steady = sound[4096:]
    return np.abs(np.fft.rfft(steady * np.hanning(len(steady)), RATE)) ** 2


def read_wav(path):
    with wave.open(str(path)) as file:
        return np.frombuffer(file.readframes(file.getnframes()), "<i2") / np.float32(32768), file.getframerate()


def heard(listener, sound):
    listener.reset()
    ticks = np.pad(sound, (0, 4000 - len(sound) % 160)).astype(np.float32).reshape(-1, 160)
    return [int(digit) for _, digit in map(listener.step, ticks) if digit is not None]


@pytest.mark.parametrize("pitch", [12, -12, 7, 0.5, 24, -24])
@pytest.mark.parametrize("notes", [[440], [452, 1234, 3001]])
def test_the_vocoder_moves_every_partial(vocoder, pitch, notes):
    sound = sum(map(tone, notes))
    power, whole = spectrum(vocoder(sound, pitch)), spectrum(sound).sum()
    moved = [round(hertz * 2 ** (pitch / 12)) for hertz in notes]
    shares = [power[hertz - 4 : hertz + 5].sum() for hertz in moved]
    assert sum(shares) > 0.99 * power.sum()
    assert all(0.7 < share * len(notes) / whole < 1.05 for share in shares)


def test_the_vocoder_only_delays_and_scales_at_pitch_zero(vocoder):
    sound = np.random.default_rng(0).standard_normal(30 * HOP)
    expected = 0.5 * np.pad(sound, (DELAY, 0))[: len(sound)]
    np.testing.assert_allclose(vocoder(sound, 0, volume=0.5), expected, atol=1e-5)


def test_a_partial_that_leaves_the_spectrum_does_not_fold_back(vocoder):
    assert np.abs(vocoder(tone(15000), 12)[4096:]).max() < 1e-3


def test_mute_gives_silence_and_then_a_fresh_start(vocoder):
    sound, ticks = tone(440, 30), np.arange(30)
    out = vocoder(sound, 5, mute=(ticks >= 10) & (ticks < 15))
    assert out[9 * HOP : 10 * HOP].any()
    assert not out[10 * HOP : 15 * HOP].any()
    np.testing.assert_array_equal(out[15 * HOP :], vocoder(sound[15 * HOP :], 5))


def test_run_turns_440_hz_into_880_hz(tmp_path):
    with wave.open(str(tmp_path / "in.wav"), "wb") as file:
        file.setparams((1, 2, RATE, 0, "NONE", ""))
        file.writeframes((tone(440)[:-50] * 32767).astype("<i2").tobytes())
    settings = ["--fix", "pitch=12", "--fix", "volume=0.5", "--fix", "mute=false"]
    with pytest.raises(SystemExit, match="0"):
        main(["run", str(VOCODER), *settings, "--input", str(tmp_path / "in.wav"), "-o", str(tmp_path / "out.wav")])
    out, rate = read_wav(tmp_path / "out.wav")
    assert (len(out), rate, spectrum(out).argmax()) == (100 * HOP - 50, RATE, 880)
    assert 0.17 < np.abs(out[4096:]).max() < 0.21


def test_the_vocoder_agrees_with_the_interpreter():
    """Noise fills every bin. A new tone starts in bins whose last phase was only rounding error."""
    rng, ticks = np.random.default_rng(0), 36
    sound = np.concatenate([tone(440, 10), tone(3000, 8), 0.2 * rng.standard_normal(18 * HOP)])
    inputs = {"samples": sound.reshape(ticks, HOP), "pitch": rng.uniform(-30, 30, ticks)}
    inputs |= {"volume": rng.uniform(0.5, 2, ticks), "mute": np.isin(np.arange(ticks), [2, 3])}
    assert converter.check(converter.convert(VOCODER, emit=["c", "llvm"]), inputs=inputs).passed


def test_each_word_is_answered_once(listener):
    assert heard(listener, read_wav(SPEECH)[0]) == list(range(10))


def test_silence_hiss_and_clicks_get_no_answer(listener):
    sound = 1e-3 * np.random.default_rng(0).standard_normal(24000)
    sound[4000::8000] = 0.9
    assert heard(listener, np.pad(sound, 4000)) == []


def test_the_front_end_equals_the_one_that_trained_the_model(tmp_path):
    (tmp_path / "f.lus").write_text(f'include "{DIGITS.as_posix()}";')
    features, sound = converter.convert(tmp_path / "f.lus", node="features").load(), read_wav(SPEECH)[0]
    expected = runpy.run_path(str(SPEECH.parents[1] / "features.py"))["log_mel"](sound)
    got = [features.step(sound[160 * k :][:256])[0].copy() for k in range(len(expected))]
    np.testing.assert_allclose(got, expected, rtol=0, atol=1e-3)  # one step of the model's int8 input is 0.018


@needs_board("cortex-m4")
def test_the_recogniser_runs_on_a_cortex_m4():
    two_words = read_wav(SPEECH)[0][: 110 * 160].reshape(-1, 160)
    result = converter.check(converter.convert(DIGITS, target="cortex-m4"), inputs=two_words)
    assert result.passed
    assert "'digit', 2 frames: ok" in str(result)


@pytest.mark.may_skip
@pytest.mark.skipif(not DATASET.exists(), reason="the recordings are not in the repository")
def test_raw_audio_is_within_three_points_of_the_model(listener):
    script = runpy.run_path(str(EXAMPLES / "evaluate.py"))
    result = script["score"](listener, *script["recordings"](DATASET, test=True))
    assert result.total == 300
    assert result.correct >= 299 - 9


@pytest.mark.may_skip
@pytest.mark.skipif(not DATASET.exists(), reason="the recordings are not in the repository")
def test_the_firmwares_program_is_as_accurate_as_the_model():
    script = runpy.run_path(str(EXAMPLES / "evaluate.py"))
    program = converter.convert(script["FIRMWARE"]).load()
    assert script["score_windows"](program, *script["recordings"](DATASET, test=True)).correct >= 299
