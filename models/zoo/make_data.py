"""Writes the spoken-digit samples that models/zoo.toml names, as log-mel frames."""

import argparse
import sys
import wave
from pathlib import Path

import numpy as np

EXAMPLE = Path(__file__).parents[1] / "spoken_digits"
sys.path.insert(0, str(EXAMPLE))

from features import BANDS, FRAMES, log_mel, place  # noqa: E402


def write_test_split(recordings: Path, folder: Path) -> None:
    data = np.load(recordings)
    clips, is_test = np.split(data["samples"] / 32768, data["offsets"][1:-1]), data["is_test"]
    frames = [log_mel(place(clip)) for clip, wanted in zip(clips, is_test, strict=True) if wanted]
    np.savez(folder / "spoken_digits_test.npz", frames=np.float32(frames), labels=data["labels"][is_test])


def write_synthetic(folder: Path) -> None:
    """The firmware example's recording, in which espeak-ng says 0 to 9."""
    with wave.open(str(EXAMPLE / "firmware/digits.wav")) as reader:
        audio = np.frombuffer(reader.readframes(reader.getnframes()), "<i2") / 32768
    np.save(folder / "synthetic_digits.npy", log_mel(audio).reshape(10, FRAMES, BANDS).astype(np.float16))
    (folder / "synthetic_digits.csv").write_text("sample,label\n" + "".join(f"{n},{n}\n" for n in range(10)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recordings", nargs="?", type=Path, help="spoken_digits_8k.npz; without it, synthetic speech")
    parser.add_argument("-o", "--output", type=Path, required=True, help="the folder to write to")
    arguments = parser.parse_args()
    arguments.output.mkdir(parents=True, exist_ok=True)
    if arguments.recordings:
        write_test_split(arguments.recordings, arguments.output)
    else:
        write_synthetic(arguments.output)


if __name__ == "__main__":
    main()
