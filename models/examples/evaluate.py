"""Plays recorded digits to spoken_digits.lus as one stream of raw audio, and counts the right answers."""

import argparse
import itertools
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import converter
from converter.execution.loaded import LoadedModel

PROGRAM = Path(__file__).with_name("spoken_digits.lus")
FIRMWARE = Path(__file__).parents[1] / "spoken_digits" / "firmware" / "digits.lus"
TICK = 160
WINDOW = 48 * TICK + 256  # the samples in the model's 49 frames
SILENCE = 4000  # samples on either side of a recording: half a second
THRESHOLDS_DB = (-60, -55, -50, -45)
HOLDS = (6, 9, 12, 15)


@dataclass(frozen=True)
class Score:
    """A recording is correct if it gets exactly one answer, and that is its label."""

    correct: int
    total: int
    unanswered: int
    repeated: int

    @staticmethod
    def of(answers: list[tuple[list[int], int]]) -> "Score":
        """Each recording's answers, with its label."""
        return Score(
            correct=sum(heard == [label] for heard, label in answers),
            total=len(answers),
            unanswered=sum(not heard for heard, _ in answers),
            repeated=sum(len(heard) > 1 for heard, _ in answers),
        )

    def __str__(self) -> str:
        wrong = self.total - self.correct - self.unanswered - self.repeated
        errors = f"{wrong} wrong, {self.unanswered} unanswered, {self.repeated} answered more than once"
        return f"{self.correct} of {self.total} correct ({self.correct / self.total:.1%}); {errors}"


def recordings(path: Path, test: bool) -> tuple[list[np.ndarray], np.ndarray]:
    data = np.load(path)
    clips = np.split(data["samples"].astype(np.float32) / 32768, data["offsets"][1:-1])
    chosen = np.flatnonzero(data["is_test"] == test)
    return [clips[i] for i in chosen], data["labels"][chosen]


def score(
    program: LoadedModel, clips: list[np.ndarray], labels: np.ndarray, *settings: np.generic, noise: float = 0
) -> Score:
    """The order is random, each recording starts anywhere in a tick, and nothing is reset between recordings."""
    rng, answers = np.random.default_rng(1), []
    program.reset()
    for i in rng.permutation(len(clips)):
        audio = np.pad(clips[i], (SILENCE + rng.integers(TICK), SILENCE))
        audio = np.pad(audio, (0, -len(audio) % TICK))
        audio += noise * rng.standard_normal(len(audio), np.float32)
        digits = [program.step(tick, *settings)[1] for tick in audio.reshape(-1, TICK)]
        answers.append(([int(digit) for digit in digits if digit is not None], labels[i]))
    return Score.of(answers)


def score_windows(program: LoadedModel, clips: list[np.ndarray], labels: np.ndarray, noise: float = 0) -> Score:
    """For the firmware's program, which has no gate: each recording is centred in the first window of a stream."""
    rng, answers = np.random.default_rng(1), []
    for clip, label in zip(clips, labels, strict=True):
        audio = np.zeros(WINDOW + -WINDOW % TICK)
        before = max(WINDOW - len(clip), 0) // 2
        audio[before : before + min(len(clip), WINDOW)] = clip[:WINDOW]
        pcm = np.clip(np.round(32768 * (audio + noise * rng.standard_normal(len(audio)))), -32768, 32767)
        program.reset()
        digits = [program.step(tick)[1] for tick in pcm.astype(np.int16).reshape(-1, TICK)]
        answers.append(([int(digit) for digit in digits if digit is not None], label))
    return Score.of(answers)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="an .npz file with samples, offsets, labels and is_test")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--tune", action="store_true", help="try settings of the gate on the training split")
    mode.add_argument("--firmware", action="store_true", help="score the bare-metal example's program instead")
    parser.add_argument("--noise", type=float, metavar="DB", help="add white noise of this level, such as -60")
    args = parser.parse_args()

    clips, labels = recordings(args.data, test=not args.tune)
    noise = 0 if args.noise is None else 10 ** (args.noise / 20)
    if args.firmware:
        print(score_windows(converter.convert(FIRMWARE).load(), clips, labels, noise))
        return
    if not args.tune:
        print(score(converter.convert(PROGRAM).load(), clips, labels, noise=noise))
        return
    program = converter.convert(PROGRAM, node="listen").load()
    for level, hold in itertools.product(THRESHOLDS_DB, HOLDS):
        result = score(program, clips, labels, np.float32(10 ** (level / 10)), np.int32(hold), noise=noise)
        print(f"{level} dB, hold {hold}: {result}", flush=True)


if __name__ == "__main__":
    main()
