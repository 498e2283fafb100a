"""Writes the tables of supported layers and operators into a page: python -m frontends.catalog docs/formats.md"""

import sys
from collections import defaultdict
from pathlib import Path

from frontends import keras, onnx, tflite

MARK = "<!-- `make docs` writes all that follows. -->\n"


def tables() -> str:
    kinds = {
        "Keras layers": keras.supported(),
        "TFLite operators": tflite.supported(),
        "ONNX operators": onnx.supported(),
    }
    reasons = defaultdict(list)
    for name, reason in sorted(tflite.LEFT_OUT.items()):
        reasons[reason].append(name)
    lines = [
        "| Kind | Count | Names |",
        "|---|---|---|",
        *(f"| {kind} | {len(names)} | {', '.join(sorted(names))} |" for kind, names in kinds.items()),
        "",
        "| TFLite operators left out | Reason |",
        "|---|---|",
        *(f"| {', '.join(names)} | {reason} |" for reason, names in reasons.items()),
    ]
    return "\n".join(lines) + "\n"


def refreshed(page: str) -> str:
    return f"{page[: page.index(MARK)]}{MARK}\n{tables()}"


if __name__ == "__main__":
    path = Path(sys.argv[1])
    path.write_text(refreshed(path.read_text("utf-8")), "utf-8")
