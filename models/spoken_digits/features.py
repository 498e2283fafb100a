"""The audio front end: each log-mel frame depends on its own 256 samples and on nothing else."""

import numpy as np

SAMPLE_RATE = 8000
FRAME_LENGTH = 256
FRAME_HOP = 160
BANDS = 40
FRAMES = 49
WINDOW_SAMPLES = (FRAMES - 1) * FRAME_HOP + FRAME_LENGTH


def mel_filters() -> np.ndarray:
    """Triangles of height 1, evenly spaced on the HTK mel scale from 60 to 3,800 Hz. Shape: [FFT bins, BANDS]."""
    low, high = 2595 * np.log10(1 + np.array([60, 3800]) / 700)
    edges = 700 * (10 ** (np.linspace(low, high, BANDS + 2) / 2595) - 1)
    hertz = np.fft.rfftfreq(FRAME_LENGTH, 1 / SAMPLE_RATE)
    return np.stack([np.interp(hertz, edges[band : band + 3], [0, 1, 0]) for band in range(BANDS)], axis=1)


_FILTERS = mel_filters().astype(np.float32)
_HANN = np.hanning(FRAME_LENGTH + 1)[:-1].astype(np.float32)


def log_mel(audio: np.ndarray) -> np.ndarray:
    """Turns samples in [-1, 1] into frames of shape [frames, BANDS]."""
    frames = np.lib.stride_tricks.sliding_window_view(audio.astype(np.float32), FRAME_LENGTH)[::FRAME_HOP]
    power = np.abs(np.fft.rfft(frames * _HANN)) ** 2
    return (np.log(power @ _FILTERS + 1e-5) + 6) / 4


def place(clip: np.ndarray, position: float = 0.5) -> np.ndarray:
    """One window of silence holding the clip, at its start (position 0), its end (1) or in between."""
    clip = clip[:WINDOW_SAMPLES]
    room = WINDOW_SAMPLES - len(clip)
    before = int(room * position)
    return np.pad(clip, (before, room - before))
