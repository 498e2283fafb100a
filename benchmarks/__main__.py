"""Measures, keeps the figures in benchmarks/results.json, and writes them into docs/performance.md."""

import argparse
import json
import os
import re
import subprocess
import sys
from collections.abc import Iterator
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from benchmarks import boards, host, models, resnet50, rivals, scheduling

RESULTS = models.ROOT / "benchmarks/results.json"
PARTS = ("host", "weights", "boards", "scheduling", "resnet50")


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--parts", nargs="*", choices=PARTS, default=PARTS[:-1], help="with none, only writes the page")
    parser.add_argument("--only", nargs="+", default=["*"], metavar="PATTERN", help="the titles of the models to time")
    parser.add_argument("--without", nargs="+", default=[], choices=rivals.NAMES[2:], help="rivals to leave out")
    parser.add_argument("--rivals", type=Path, default=".venv/rivals/bin/python", help="their environment's Python")
    parser.add_argument("--mirror", type=Path, default="../shared/zoo", help="holds the files of models/zoo.toml")
    parser.add_argument("--suite", type=Path, default="../shared/acceptance", help="holds race.py")
    parser.add_argument("--resnet50", type=Path, default="build/resnet50", help="where that model is made and kept")
    return parser.parse_args()


def _measurements(args: argparse.Namespace) -> Iterator[tuple[str, str, Any]]:
    """The part, title and figures of each. None stands for a model that is missing."""
    python = args.rivals.absolute()
    if "resnet50" in args.parts:  # first, while this process is small
        yield "resnet50", "ResNet-50", resnet50.measure(args.resnet50, python)
    for part, listed in (("host", models.HOST), ("weights", models.DTLN)):
        for model in listed:
            if part not in args.parts or not any(fnmatch(model.title, pattern) for pattern in args.only):
                continue
            if not (path := models.find(model, args.mirror)):
                yield part, model.title, None
            elif part == "host":
                yield part, model.title, host.race(model, path, python, args.without)
            else:
                yield part, model.title, host.narrow_weights(model, path)
    if "scheduling" in args.parts:
        yield "scheduling", "threads", scheduling.threads()
        yield "scheduling", "ticks", scheduling.worst_ticks(args.mirror)
    if "boards" in args.parts:
        if (args.suite / "race.py").exists():
            yield from (("boards", target, boards.count(args.suite, target)) for target in boards.TARGETS)
        else:
            print(f"{args.suite} has no race.py, so the Cortex-M tables stay as they are.")


def _machine() -> str:
    processor = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text()) or [os.uname().machine]
    compiler = subprocess.check_output(["cc", "--version"], text=True).splitlines()[0]
    return f"{processor[0]}, {os.cpu_count()} cores, with `{compiler}`"


def main() -> None:
    args = _arguments()
    os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"  # race.py calls tosa-convert
    for part, title, figures in _measurements(args):
        print(f"{part}: {title}: {figures or 'missing, so left out'}", flush=True)
        results = json.loads(RESULTS.read_text()) if RESULTS.exists() else {}
        rows = results.setdefault(part, {}) | {title: figures}
        results |= {part: {key: row for key, row in rows.items() if row}, "machine": _machine()}
        RESULTS.write_text(json.dumps(results, indent=1) + "\n")
    from benchmarks import page

    page.write(json.loads(RESULTS.read_text()), models.ROOT / "docs/performance.md")


if __name__ == "__main__":
    main()
