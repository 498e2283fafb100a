"""Calls of the audio library, each with what librosa does for it.

librosa takes a minute to load and compile, so its results are stored. To make them again, with librosa 0.11:

    python -m tests.frontends.librosa_references
"""

from pathlib import Path

import numpy as np

FILE = Path(__file__).parents[1] / "data/lustre/librosa.npz"
RATE, FFT, HOP = 8000, 100, 30
_RNG = np.random.RandomState(0)  # its stream never changes
SOUND = (0.3 * np.sin(0.002 * np.arange(420) ** 2) + 0.05 * _RNG.randn(420) + 0.02).astype(np.float32)
ENERGIES = np.exp(3 * _RNG.randn(18, 7)).astype(np.float32)
LEVELS = (10 * _RNG.randn(18, 7) - 20).astype(np.float32)
SPECTRA = _RNG.randn(8, 2, 11).astype(np.float32)


def _stft(**options):
    def reference(librosa):
        spectra = librosa.stft(SOUND, n_fft=FFT, hop_length=HOP, **options).T
        return np.stack([spectra.real, spectra.imag], 1)

    return reference


def _mel(log, n_fft=FFT, **options):
    def reference(librosa):
        settings = {"sr": RATE, "n_fft": n_fft, "hop_length": HOP, "n_mels": 9} | options
        return log(librosa, librosa.feature.melspectrogram(y=SOUND, **settings).T)

    return reference


def _db(**options):
    return lambda librosa, x: librosa.power_to_db(x, top_db=None, **options)


def _istft(**options):
    spectra = (SPECTRA[:, 0] + 1j * SPECTRA[:, 1]).T
    return lambda librosa: librosa.istft(spectra, center=False, **options)


def _mfcc(**options):
    return lambda librosa: librosa.feature.mfcc(S=LEVELS.T, **options).T


def _deltas(order, **options):
    def reference(librosa):
        rows = [librosa.feature.delta(LEVELS, order=k + 1, axis=0, **options) for k in range(order)]
        return np.stack([LEVELS, *rows], 1)

    return reference


def _pcen(**options):
    return lambda librosa: librosa.pcen(ENERGIES.T.astype(np.float64), **options).T


_CENTER, _MEL = f'length = {FFT}, padding = "center"', f"rate = {RATE}, bands = 9"
FRAMED = {
    # The options of `frames`, and what is computed from each frame x.
    (_CENTER, "[stft(x)]"): _stft(),
    (f"length = {FFT}", '[stft(x, window = "hamming", window_length = 75)]'): _stft(
        center=False, window="hamming", win_length=75
    ),
    (f'length = {FFT}, padding = "reflect"', '[stft(x, window = "blackman")]'): _stft(
        pad_mode="reflect", window="blackman"
    ),
    (_CENTER, "[stft(x, periodic = false)]"): _stft(window=np.hanning(FFT)),
    (_CENTER, f"[stft(x, window = float(range({FFT})))]"): _stft(window=np.arange(FFT, dtype=float)),
    (_CENTER, f"log_mel(x, {_MEL})"): _mel(_db()),
    (_CENTER, f'log_mel(x, {_MEL}, scale = "htk", floor = 0.01, reference = 2)'): _mel(_db(amin=0.01, ref=2), htk=True),
    (_CENTER, f'log_mel(x, {_MEL}, low = 1100, high = 3500, norm = "none", log = "ln", offset = 0.5)'): _mel(
        lambda librosa, x: np.log(x + 0.5), fmin=1100, fmax=3500, norm=None
    ),
    (_CENTER, f'log_mel(x, {_MEL}, low = 60, high = 900, norm = 2, power = 1.5, log = "log10")'): _mel(
        lambda librosa, x: np.log10(x), fmin=60, fmax=900, norm=2, power=1.5
    ),
    (_CENTER, f'log_mel(x, {_MEL}, fft = 128, power = 1, log = "amplitude_db")'): _mel(
        lambda librosa, x: librosa.amplitude_to_db(x, top_db=None), n_fft=128, win_length=FFT, power=1
    ),
    ('length = 75, padding = "reflect"', f"mel(spectrogram(x), {_MEL}, fft = 75)"): _mel(
        lambda librosa, x: x, n_fft=75, pad_mode="reflect"
    ),
}
PLAIN = {
    # The input, a row a tick, and what is computed from each row x.
    ("SOUND", 'preemphasis(x, coefficient = 0.9, start = "librosa")'): lambda librosa: librosa.effects.preemphasis(
        SOUND, coef=0.9
    ),
    ("SOUND", "preemphasis(x)"): lambda librosa: librosa.effects.preemphasis(SOUND, zi=0),
    ("SPECTRA", 'istft(x[0], x[1], hop = 6, normalize = "exact")'): _istft(hop_length=6),
    (
        "SPECTRA",
        'istft(x[0], x[1], hop = 4, fft = 21, window = "hamming", window_length = 16, normalize = "exact")',
    ): _istft(hop_length=4, n_fft=21, window="hamming", win_length=16),
    ("LEVELS", "mfcc(x)"): _mfcc(),
    ("LEVELS", 'mfcc(x, count = 5, norm = "none", lifter = 22)'): _mfcc(n_mfcc=5, norm=None, lifter=22),
    **{
        ("LEVELS", f'mfcc(x, dct = {kind}, norm = "{norm or "none"}")'): _mfcc(dct_type=kind, norm=norm)
        for kind in (1, 3)
        for norm in ("ortho", None)
    },
    ("LEVELS", "deltas(x, order = 2)"): _deltas(2),
    **{
        ("LEVELS", f'deltas(x, width = 5, order = 2, edge = "{mode}")'): _deltas(2, width=5, mode=mode)
        for mode in ("nearest", "mirror", "constant")
    },
    ("LEVELS", 'deltas(x, width = 7, edge = "none")'): lambda librosa: _deltas(1, width=7)(librosa)[3:],
    ("ENERGIES", "pcen(x, rate = 16000, hop = 160)"): _pcen(sr=16000, hop_length=160),
    ("ENERGIES", "pcen(x, rate = 8000, hop = 80, time_constant = 0.06, gain = 0.8, bias = 10, power = 0.25)"): _pcen(
        sr=8000, hop_length=80, time_constant=0.06, gain=0.8, bias=10, power=0.25
    ),
    ("ENERGIES", 'pcen(x, smoothing = 0.2, power = 0, max_size = 4, eps = 0.1, start = "zero")'): _pcen(
        b=0.2, power=0, max_size=4, eps=0.1, zi=np.zeros((7, 1))
    ),
    ("ENERGIES", 'pcen(x, smoothing = 0.2, bias = 0, start = "first")'): _pcen(b=0.2, bias=0, zi=0.8 * ENERGIES[:1].T),
    ("SOUND", "resample(x, up = 16000, down = 24000)"): lambda librosa: librosa.resample(
        SOUND, orig_sr=24000, target_sr=16000, res_type="polyphase"
    ),
}


def name(case):
    return " of ".join(reversed(case))


if __name__ == "__main__":
    import librosa

    np.savez_compressed(FILE, **{name(case): np.float32(run(librosa)) for case, run in (FRAMED | PLAIN).items()})
