"""Writes the firmware example's input: the digits 0 to 9 as espeak-ng speaks them, one in each window."""

import argparse
import io
import subprocess
import wave

import numpy as np
from features import FRAME_HOP, FRAME_LENGTH, FRAMES, SAMPLE_RATE, place

WORDS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
PEAK = 0.3


def spoken(word: str, voice: str) -> np.ndarray:
    file = subprocess.run(["espeak-ng", "-v", voice, "--stdout", word], capture_output=True, check=True).stdout
    with wave.open(io.BytesIO(file)) as reader:
        rate, samples = reader.getframerate(), np.frombuffer(reader.readframes(reader.getnframes()), "<i2")
    samples = np.trim_zeros(samples)
    clip = np.fft.irfft(np.fft.rfft(samples), len(samples) * SAMPLE_RATE // rate)  # drops what is above 4 kHz
    return clip * (PEAK / np.abs(clip).max())


def recording(voice: str) -> np.ndarray:
    windows = [place(spoken(word, voice))[: FRAMES * FRAME_HOP] for word in WORDS]
    return np.concatenate([*windows, np.zeros(FRAME_LENGTH - FRAME_HOP)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", help="the WAV file to write")
    parser.add_argument("--voice", default="en-us+klatt")
    arguments = parser.parse_args()
    with wave.open(arguments.output, "wb") as writer:
        writer.setparams((1, 2, SAMPLE_RATE, 0, "NONE", ""))
        writer.writeframes(np.round(recording(arguments.voice) * 32768).astype("<i2").tobytes())


if __name__ == "__main__":
    main()
