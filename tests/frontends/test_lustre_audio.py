"""The audio library, against librosa, tf.signal, SciPy and NumPy."""

import re

import numpy as np
import pytest
import scipy.signal

import converter
from frontends import lustre
from frontends.lustre.typing_rules import spelled
from midlevel_tosa.errors import Refusal
from midlevel_tosa.ir import TensorType
from tests.frontends import librosa_references as references
from tests.frontends.librosa_references import HOP, SOUND

SOMETIMES = ("frames", "skip", "deltas", "resample", "moving_average")


@pytest.fixture
def play(tmp_path):
    """The ticks on which a call has a result, counted from 1, and those results. It reads a row of `rows` as x."""

    def played(call, rows, shape, dtype=np.float32, framing=None):
        given, result = spelled(TensorType(rows.dtype, rows.shape[1:])), spelled(TensorType(np.dtype(dtype), shape))
        if framing:
            length = re.search(r"length = (\d+)", framing)[1]
            head = f"(chunk: {given}) returns (ok: bool; y: {result}) var x: float^{length};"
            body = f"(ok, x) = frames(chunk, {framing}); y = {call};"
        else:
            head = f"(x: {given}) returns (ok: bool; y: {result})"
            body = f"(ok, y) = {call};" if call.startswith(SOMETIMES) else f"ok = true; y = {call};"
        (tmp_path / "f.lus").write_text(f'include "audio"; node f{head} let {body} tel')
        program = converter.convert(tmp_path / "f.lus", verify_ir=True).load()
        results = {tick: y.copy() for tick, row in enumerate(rows, 1) if (y := program.step(row)[1]) is not None}
        return list(results), np.array(list(results.values()))

    return played


def assert_starts(got, expected, count, tolerance=5e-5):
    """A stream has no end, so it lacks the results that read the padding there."""
    assert len(got) == count
    np.testing.assert_allclose(got, expected[:count], rtol=0, atol=tolerance * np.abs(expected).max())


@pytest.mark.parametrize("case", references.FRAMED, ids=references.name)
def test_spectra_match_librosa(play, case):
    expected = np.load(references.FILE)[references.name(case)]
    _, got = play(case[1], SOUND.reshape(-1, 20), expected.shape[1:], framing=f"{case[0]}, hop = {HOP}")
    assert_starts(got, expected, 13 if "padding" in case[0] else 11)


@pytest.mark.parametrize("case", references.PLAIN, ids=references.name)
def test_features_match_librosa(play, case):
    (source, call), expected = case, np.load(references.FILE)[references.name(case)]
    rows = SOUND.reshape(-1, 30) if source == "SOUND" else getattr(references, source)
    if expected.ndim == 1:
        size = int(re.search(r"hop = (\d+)", call)[1]) if "istft" in call else len(expected) // len(rows)
        expected = expected[: size * len(rows)].reshape(-1, size)
    late = {"deltas(x, order": 8, "deltas(x, width = 5": 2, "deltas(x, width = 7": 6, "resample": 1}
    _, got = play(call, rows, expected.shape[1:])
    assert_starts(got, expected, len(rows) - sum(ticks for start, ticks in late.items() if call.startswith(start)))


def test_tf_signal(play):
    import tensorflow as tf

    signal, rows, framing = tf.signal, SOUND.reshape(-1, HOP), "length = 75"
    spectra = signal.stft(SOUND, 75, HOP, 128).numpy()  # its window of an odd length is symmetric
    parts = np.stack([spectra.real, spectra.imag], 1)
    assert_starts(play("[stft(x, fft = 128, periodic = false)]", rows, (2, 65), framing=framing)[1], parts, 12)

    bands = tf.math.log(np.abs(spectra) @ signal.linear_to_mel_weight_matrix(11, 65, 8000, 125, 3800) + 1e-6)
    options = 'fft = 128, periodic = false, power = 1, low = 125, high = 3800, log = "ln", offset = 1e-6'
    call = f'mfcc(log_mel(x, rate = 8000, bands = 11, scale = "tf", {options}), norm = "tf")'
    expected = signal.mfccs_from_log_mel_spectrograms(bands).numpy()
    assert_starts(play(call, rows, (11,), framing=framing)[1], expected, 12)

    for normalize, window in (("none", signal.hann_window), ("steady", signal.inverse_stft_window_fn(HOP))):
        expected = signal.inverse_stft(spectra, 80, HOP, 128, window).numpy()[: 12 * HOP].reshape(-1, HOP)
        call = f'istft(x[0], x[1], hop = {HOP}, length = 80, normalize = "{normalize}")'
        assert_starts(play(call, parts, (HOP,))[1], expected, 12)


def padded_frames(x, length, hop, padding):
    pad = {"none": 0, "causal": length - hop}.get(padding, length // 2)
    padded = np.pad(x, (max(pad, 0), 0), "reflect" if padding == "reflect" else "constant")[max(-pad, 0) :]
    frames = np.lib.stride_tricks.sliding_window_view(padded, length)[::hop]
    return frames, length - pad + hop * np.arange(len(frames))


FRAMINGS = [(4, 5, 6, "none"), (3, 10, 3, "center"), (2, 3, 8, "causal"), (1, 9, 2, "reflect"), (4, 12, 4, "reflect")]


@pytest.mark.parametrize(("chunk", "length", "hop", "padding"), [*FRAMINGS, (5, 11, 5, "causal"), (6, 2, 9, "center")])
def test_each_frame_comes_as_soon_as_it_is_whole(play, chunk, length, hop, padding):
    x = np.arange(1, 20 * chunk + 1, dtype=np.int16)
    expected, ends = padded_frames(x, length, hop, padding)
    due = -(-(ends + (padding == "reflect" and length % 2 == 0)) // chunk)
    call = f'frames(x, length = {length}, hop = {hop}, padding = "{padding}")'
    ticks, got = play(call, x.reshape(-1, chunk), (length,), np.int16)
    assert ticks == list(due[due <= 20])
    np.testing.assert_array_equal(got, expected[due <= 20])


@pytest.mark.parametrize(("chunk", "length", "hop", "padding"), [(8, 19, 3, "none"), (6, 4, 2, "center")])
def test_a_block_holds_the_frames_of_a_long_tick(tmp_path, chunk, length, hop, padding):
    (tmp_path / "f.lus").write_text(f"""include "audio";
        node f(x: int^{chunk}) returns (ok: bool; y: int^{length}^3; count: int)
        let (ok, y, count) = frame_block(x, length = {length}, hop = {hop}, padding = "{padding}"); tel""")
    program, x = converter.convert(tmp_path / "f.lus").load(), np.arange(1, 9 * chunk + 1, dtype=np.int32)
    got = [row.tolist() for ok, y, count in map(program.step, x.reshape(-1, chunk)) if ok for row in y[:count]]
    assert got == padded_frames(x, length, hop, padding)[0].tolist()


@pytest.mark.parametrize("hop", [1, 3, 7, 9])
def test_overlap_add(play, hop):
    expected = np.zeros(20 * hop + 7)
    for k, frame in enumerate(references.LEVELS):
        expected[k * hop : k * hop + 7] += frame
    _, got = play(f"overlap_add(x, hop = {hop})", references.LEVELS, (hop,))
    assert_starts(got.ravel(), expected, 18 * hop)


def test_the_inverse_gives_the_sound_back(play):
    call = 'skip(istft(stft(slide(x, 96), window = "sqrt_hann"), hop = 30, window = "sqrt_hann"), count = 66)'
    assert_starts(play(call, SOUND.reshape(-1, 30), (30,))[1].ravel(), SOUND, 330)


def test_by_default_the_inverse_of_a_changed_spectrum_does_not_click(play):
    """Its first samples lie where the window is nearly zero."""
    spectra = np.fft.rfft(SOUND[:384].reshape(4, 96) * scipy.signal.get_window("hann", 96)) * (np.arange(49) < 9)
    _, got = play("istft(x[0], x[1], hop = 24)", np.float32(np.stack([spectra.real, spectra.imag], 1)), (24,))
    assert 0 < np.abs(got).max() < np.abs(SOUND).max()


def test_an_amplitude_may_be_negative(play):
    _, got = play('to_log(x, log = "amplitude_db")', np.float32([[-10, 0, 0.1]]), (3,))
    assert_starts(got, np.array([[20, -100, -20]]), 1)


def test_given_taps_filter_at_the_same_rate(play):
    _, got = play(
        "resample(x, up = 1, down = 1, taps = [0.25, 0.5, 0.125], align = false)", SOUND.reshape(-1, 30), (30,)
    )
    assert_starts(got.ravel(), scipy.signal.upfirdn([0.25, 0.5, 0.125], SOUND), len(SOUND))


@pytest.mark.parametrize(("bands", "warnings"), [(40, 0), (128, 1)])
def test_empty_mel_bands_get_a_warning(bands, warnings):
    main = f"node f(x: float^129) returns (y: float^{bands}) let y = mel(x, rate = 16000, bands = {bands}); tel"
    found = lustre.read(f'include "audio"; {main}').warnings
    assert sum("mel bands lie between two bins" in text for text in found) == len(found) == warnings


def test_pcm_is_scaled_rounded_and_saturated(play):
    _, got = play("to_pcm16(from_pcm16(x) * 1.25)", np.int16([[-32768, -3, 0, 7, 30000]]), (5,), np.int16)
    assert got.tolist() == [[-32768, -4, 0, 9, 32767]]


@pytest.mark.parametrize(
    ("chunk", "up", "down", "size", "options", "window"),
    [
        (12, 1, 3, 4, "", ("kaiser", 5.0)),
        (5, 2, 1, 10, ", beta = 8", ("kaiser", 8.0)),
        (441, 16000, 44100, 160, "", ("kaiser", 5.0)),
        (50, 49, 45, 98, "", ("kaiser", 5.0)),
        (7, 3, 3, 7, "", ("kaiser", 5.0)),
        (4, 5, 3, 10, ", taps = [0.1, 0.2, 0.4, 0.3]", [0.1, 0.2, 0.4, 0.3]),
        (6, 2, 3, 4, ", zeros = 2", scipy.signal.firwin(13, 1 / 3, window=("kaiser", 5.0))),
    ],
)
def test_the_resampler_matches_scipy(play, chunk, up, down, size, options, window):
    x = np.random.default_rng(0).standard_normal((30, chunk), np.float32)
    expected = scipy.signal.resample_poly(x.ravel().astype(np.float64), up, down, window=window)
    got = play(f"resample(x, up = {up}, down = {down}{options})", x, (size,))[1].ravel()
    assert len(got) > 0.85 * len(expected)
    assert_starts(got, expected, len(got))


def test_the_resampler_without_alignment_answers_every_tick(play):
    expected = scipy.signal.upfirdn(2 * scipy.signal.firwin(61, 1 / 3, window=("kaiser", 5.0)), SOUND, 2, 3)
    got = play("resample(x, up = 2, down = 3, align = false)", SOUND.reshape(-1, 30), (20,))[1]
    assert_starts(got.ravel(), expected, 280)


def test_the_moving_average_waits_for_its_first_window(play):
    expected = np.lib.stride_tricks.sliding_window_view(references.LEVELS, 4, 0).mean(-1)
    ticks, got = play("moving_average(x, count = 4)", references.LEVELS, (7,))
    assert ticks[0] == 4
    assert_starts(got, expected, 15)


SCORES = np.array([9, 9, 9, 0, 0, 7, 7, 7, 8, 9, 9, 9, 9, 9, 0])


@pytest.mark.parametrize(
    ("scores", "options", "ticks"),
    [
        (np.float32(SCORES), "threshold = 7, count = 3", [3, 9, 10, 11, 12, 13, 14]),
        (np.float32(SCORES / 10), "threshold = 0.71, count = 3, refractory = 3", [3, 9, 13]),
        (np.uint8(SCORES * 25), "threshold = 175, count = 3, refractory = 3, warmup = 4", [9, 13]),
        (
            np.int8(SCORES - 128),
            "threshold = 1.75, count = 3, refractory = 3, scale = 0.25, zero_point = -128",
            [3, 9, 13],
        ),
        (np.int8([3, 0, 0, 0, 4, 0, 0, 0, 0, 0, 4]), "threshold = 0.7, count = 10", [11]),
    ],
)
def test_detection_needs_a_mean_above_the_threshold_and_then_rests(play, scores, options, ticks):
    assert list(1 + np.flatnonzero(play(f"detect(x, {options})", scores, (), bool)[1])) == ticks


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("log_mel(x, rate = 8000, top_db = 80)", "top_db needs the loudest value of the whole recording"),
        ("log_mel(x)", "rate has no value"),
        ("log_mel(x, rate = 8000, high = 4001)", "no band at a rate of 8000"),
        ('log_mel(x, rate = 8000, norm = "area")', "no norm area"),
        ("log_mel(x, rate = 8000, floor = 0)", "silence would have no logarithm"),
        ("stft(x, fft = 32)", "would cut a frame of 64"),
        ('stft(x, window = "kaiser")', 'no window "kaiser"'),
        ("stft(x, window = hann(63))", r"not float\^64"),
        ("frames(x, length = 100, hop = 63)", "use frame_block"),
        ("frames(x, length = 0)", "at least 1"),
        ("mfcc(x, count = 65)", "do not have 65"),
        ("deltas(x, width = 4)", "odd width"),
        ("pcen(x)", "Give `rate` and `hop`"),
        ("pcen(x, smoothing = 0.1, time_constant = 2)", "in place of time_constant"),
        ("pcen(x, smoothing = 0.1, rate = 8000, hop = 80)", "in place of time_constant"),
        ("deltas(x, width = 201, order = 200)", "rounding error"),
        ("skip(x, count = 2147483600)", r"over 2\^30"),
        ("resample(x, up = 0, down = 0)", "no ratio"),
        ("resample(x, up = 999983, down = 1000003)", "over the limit"),
        ("detect(x, threshold = 1)", "several scores"),
    ],
)
def test_a_wrong_option_is_refused_at_the_call(call, message):
    with pytest.raises(Refusal, match=f"^program.lus:2:5: in {call.split('(')[0]}: .*{message}"):
        lustre.read(f'include "audio"; node f(x: float^64) returns (y: int) let\ny = {call}; tel')


@pytest.mark.parametrize(
    ("opening", "call", "message"),
    [
        ("", "mfcc(x)", 'write include "audio"'),
        ('include "audio"; const mfcc = 13;', "mfcc(x)", "hides any included node"),
        ('include "audio";', "mfcc([x, x])", "Call it for each row"),
    ],
)
def test_a_call_that_cannot_work_says_what_to_do(opening, call, message):
    with pytest.raises(Refusal, match=message):
        lustre.read(f"{opening} node f(x: float^20) returns (y: float^20) let y = {call}; tel")


def test_a_programs_own_names_do_not_reach_the_library(tmp_path):
    own = "node stft(x: float^2) returns (y: float^2) let y = 2.0 * x; tel const mel_table = 1;"
    main = 'node f(x: float^2) returns (y: float^2) let y = spectrogram(stft(x), window = "boxcar"); tel'
    (tmp_path / "f.lus").write_text(f'include "audio"; {own} {main}')
    assert converter.convert(tmp_path / "f.lus").load().step(np.float32([1, 2]))[0].tolist() == [36, 4]


def test_the_mel_matrix_is_stored_without_its_zeros(tmp_path):
    main = "node f(x: float^257) returns (y: float^40) let y = mel(x, rate = 16000, bands = 40); tel"
    (tmp_path / "f.lus").write_text(f'include "audio"; {main}')
    conversion = converter.convert(tmp_path / "f.lus", target="cortex-m4")
    assert conversion.manifest["weight_bytes"] < 257 * 40 * 4 / 8
