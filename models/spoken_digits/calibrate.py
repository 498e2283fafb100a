"""Measures spoken_digits.ranges with tosa-convert's own quantizer, and counts the right answers before and after."""

import argparse
from pathlib import Path

import numpy as np
from features import log_mel, place

import converter

SEED = 1
CALIBRATION_CLIPS = 300
HERE = Path(__file__).parent


def scores(conversion: converter.Conversion, windows: list[np.ndarray]) -> np.ndarray:
    loaded = conversion.load()
    return np.array([[loaded.step(frame[None]) for frame in window][-1][0] for window in windows], float)[:, 0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="an .npz file with samples, offsets, labels and is_test")
    parser.add_argument("--model", type=Path, default=HERE / "spoken_digits.onnx", help="the trained model")
    parser.add_argument("-o", "--output", type=Path, default=HERE, help="folder for the ranges")
    args = parser.parse_args()

    data, rng = np.load(args.data), np.random.default_rng(SEED)
    clips = np.split(data["samples"].astype(np.float32) / 32768, data["offsets"][1:-1])
    chosen = rng.permutation(np.flatnonzero(~data["is_test"]))[:CALIBRATION_CLIPS]
    calibration = np.stack([log_mel(place(clips[i], rng.random())) for i in chosen])
    test, labels = [log_mel(place(clips[i])) for i in np.flatnonzero(data["is_test"])], data["labels"][data["is_test"]]

    args.output.mkdir(parents=True, exist_ok=True)
    ranges = args.output / "spoken_digits.ranges"
    measured = converter.convert(args.model, name="m", streaming=True, quantize="int8", calibration=calibration)
    ranges.write_bytes(measured.files()["m.ranges"])
    exact = scores(converter.convert(args.model, streaming=True), test)
    print(f"float: {(exact.argmax(1) == labels).sum()} of {len(test)} correct")
    for mode in ("int8", "int16x8"):
        given = scores(converter.convert(args.model, streaming=True, quantize=mode, calibration=ranges), test)
        snr = 10 * np.log10(np.square(exact).sum() / np.square(given - exact).sum())
        print(f"{mode}: {(given.argmax(1) == labels).sum()} of {len(test)} correct, SNR {snr:.1f} dB")


if __name__ == "__main__":
    main()
