"""Measures, keeps the figures in benchmarks/results.json, and writes them into docs/performance.md and the README."""

import argparse
import json
import os
import subprocess
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatch
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks import boards, distilgpt2, host, models, page, resnet50, rivals, threads
from converter import Refusal
from converter.measurement.profiling.limits import processor_name

_TIMED = ("host", "weights", "threads", "resnet50", "distilgpt2")
PARTS = (*_TIMED, "boards")


@dataclass(frozen=True)
class Row:
    """One measurement, and where results.json keeps it."""

    table: str
    title: str
    measure: Callable[[], Any]
    is_timed: bool = True  # or else counted under QEMU


def parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    python, large = models.ROOT / ".venv/rivals/bin/python", models.CACHE / "resnet50"
    parser.add_argument("--parts", nargs="*", choices=PARTS, default=PARTS, help="with none, only writes the page")
    parser.add_argument("--only", nargs="+", default=["*"], metavar="PATTERN", help="the titles of the rows to measure")
    parser.add_argument("--without", nargs="+", default=[], choices=rivals.NAMES[2:], help="rivals to leave out")
    parser.add_argument("--rivals", type=Path, default=python, help="their environment's Python")
    parser.add_argument("--mirror", type=Path, help="holds the files of models/zoo.toml, so that none is downloaded")
    parser.add_argument("--resnet50", type=Path, default=large, help="where that model is made and kept")
    args = parser.parse_args(arguments)
    if args.mirror and not args.mirror.is_dir():
        parser.error(f"--mirror: {args.mirror} is not a folder")
    return args


def rows(args: argparse.Namespace) -> Iterator[Row]:
    """Finds or downloads the models, and measures nothing yet."""
    python = args.rivals.absolute()

    def is_chosen(part: str, title: str) -> bool:
        return part in args.parts and any(fnmatch(title, pattern) for pattern in args.only)

    def chosen(part: str, listed: Sequence[models.Model]) -> list[tuple[models.Model, Path]]:
        return [(model, models.find(model, args.mirror)) for model in listed if is_chosen(part, model.title)]

    if is_chosen("resnet50", resnet50.TITLE):  # first, while this process is small
        yield Row("resnet50", resnet50.TITLE, partial(resnet50.measure, args.resnet50, python))
    if is_chosen("distilgpt2", distilgpt2.TITLE):
        yield Row("distilgpt2", distilgpt2.TITLE, partial(distilgpt2.measure, models.CACHE / "distilgpt2"))
    for model, path in chosen("host", models.HOST):
        yield Row("host", model.title, partial(host.race, model, path, python, args.without))
    for model, path in chosen("weights", models.DTLN):
        yield Row("weights", model.title, partial(host.narrow_weights, model, path))
    if is_chosen("threads", threads.TITLE):
        yield Row("threads", threads.TITLE, threads.measure)
    for target in boards.TARGETS:
        for model, path in chosen("boards", boards.models_for(target)):
            yield Row(target, model.title, partial(boards.count, model, path, target), is_timed=False)
    for model, path in chosen("boards", models.CYCLES):
        yield Row("cycles", model.title, partial(boards.count, model, path, "cortex-m4"), is_timed=False)
    for model, path in chosen("boards", models.SPREADING):
        yield Row("ticks", model.title, partial(boards.mean_and_worst, model, path), is_timed=False)


def _machine() -> str:
    compiler = subprocess.check_output(["cc", "--version"], text=True).splitlines()[0]
    return f"{processor_name()}, {os.cpu_count()} cores, with `{compiler}`"


def main(arguments: Sequence[str] | None = None, root: Path = models.ROOT) -> None:
    """`root` holds the results and the pages."""
    args, file = parse(arguments), root / "benchmarks/results.json"
    results = json.loads(file.read_text()) if file.exists() else {}
    try:
        planned = list(rows(args))  # so that a missing model stops the run at its start
        if args.parts and not planned:
            raise SystemExit(f"No row of {', '.join(args.parts)} has a title like {' or '.join(args.only)}.")
        for row in planned:
            if row.is_timed and page.processor(results) not in (None, processor_name()):
                print(f"Dropping the timings from {page.processor(results)}: the pages name one processor.")
                results = {key: item for key, item in results.items() if key not in (*_TIMED, "machine")}
            figures = results.setdefault(row.table, {})[row.title] = row.measure()
            print(f"{row.table}: {row.title}: {figures}", flush=True)
            results |= {"machine": _machine()} if row.is_timed else {"toolchain": boards.toolchain()}
            file.write_text(json.dumps(results, indent=1) + "\n")
    except Refusal as refusal:
        raise SystemExit(str(refusal)) from None
    page.write(results, root)


if __name__ == "__main__":
    main()
