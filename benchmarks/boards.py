"""Cortex-M figures from the acceptance suite's race.py, beside the baseline that the suite records."""

import re
import subprocess
import sys
import tomllib
from pathlib import Path
from typing import Any

TARGETS = ("cortex-m4", "cortex-m55")
_TITLES = {
    "kws_int8_tflite_batch": "Keyword spotting, int8",
    "resnet8_int8_tflite_batch": "ResNet-8, int8",
    "vww_int8_tflite_batch": "Visual wake words, int8",
    "ad_int8_tflite_batch": "Anomaly detection, int8",
    "micro_speech_int8_tflite_batch": "Micro speech, int8",
    "sww_int8_tflite_batch": "Streaming wake word, int8, whole window",
    "sww_int8_tflite_slide": "Streaming wake word, int8, hop 1",
    "mnist_lstm_int8_tflite": "MNIST LSTM, int8, streamed",
    "mnist_lstm_f32_tflite": "MNIST LSTM, streamed",
    "dtln_int8_tflite": "DTLN, int8",
}
_LINE = re.compile(r"^(?:ok|SHORT) +(\w+): .*, (\d+) instructions, RAM (\d+) B .*, flash (\d+) B", re.MULTILINE)


def count(suite: Path, target: str) -> dict[str, Any]:
    done = subprocess.run([sys.executable, suite / "race.py", target], stdout=subprocess.PIPE, text=True)
    return parse(done.stdout, suite, target)


def parse(printed: str, suite: Path, target: str) -> dict[str, Any]:
    recorded = tomllib.loads((suite / "targets.toml").read_text())[target]
    ours = {name: [int(figure) for figure in figures] for name, *figures in _LINE.findall(printed)}
    if ours.keys() != recorded.keys():
        raise SystemExit(f"race.py {target} did not measure every model:\n{printed}")
    return {
        _TITLES.get(name, name): {"ours": ours[name], "theirs": [goal[key] for key in ("instructions", "ram", "flash")]}
        for name, goal in recorded.items()
    }
