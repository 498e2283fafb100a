"""Writes the figures between the pages' marks, `<!-- NAME -->` and `<!-- end -->`, and draws the chart."""

import re
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from statistics import geometric_mean
from typing import Any

from benchmarks import boards, chart, distilgpt2, resnet50, rivals, threads
from benchmarks.models import BOARDS, CYCLES, DTLN, HOST, ROOT, SPREADING, Model

_Rows = dict[str, Any]
_OURS, _USUAL = ("C", "LLVM"), rivals.NAMES[:2]
_BOARD_MODELS = {model.title: model for model in BOARDS}
_TIMED = ("host", "weights", "resnet50", "distilgpt2", "threads", "host-headline")
_PACKAGES = ("onnxruntime", "ai-edge-litert", "iree-base-compiler", "tract", "emx-onnx-cgen")


def write(results: dict[str, Any], root: Path) -> None:
    """A block that `results` has no figures for says so, since old ones would seem to be from the same machine."""
    host = _listed(results, "host", HOST)
    speedups = {title: _speedups(row["ns"]) for title, row in host.items()}
    counts = {target: _listed(results, target, boards.models_for(target)) for target in boards.TARGETS}
    tables: dict[str, tuple[Callable[[Any], str], Any]] = {
        "machine": (_machine, results.get("machine")),
        "host": (partial(_host, speedups=speedups), host),
        "problems": (_problems, host),
        "weights": (_weights, _listed(results, "weights", DTLN)),
        "resnet50": (_resnet50, results.get("resnet50", {}).get(resnet50.TITLE)),
        "distilgpt2": (_distilgpt2, results.get("distilgpt2", {}).get(distilgpt2.TITLE)),
        "toolchain": (_toolchain, results.get("toolchain")),
        **{target: (partial(_board, target), rows) for target, rows in counts.items()},
        "cycles": (_cycles, _listed(results, "cycles", CYCLES)),
        "cycles-headline": (_cycles_headline, _record_ratios(_listed(results, "cycles", CYCLES))),
        "ticks": (_ticks, _listed(results, "ticks", SPREADING)),
        "threads": (_threads, results.get("threads", {}).get(threads.TITLE)),
        "host-headline": (_host_headline, [row["C"] for row in speedups.values() if row]),
        "boards-headline": (_boards_headline, {target: rows for target, rows in counts.items() if rows}),
    }

    def filled(match: re.Match[str]) -> str:
        show, figures = tables[match[1]]
        text = show(figures) if figures else "Not measured."
        if figures and match[1] in _TIMED:
            text += f"\n\nProcessor: {processor(results)}."
        return f"<!-- {match[1]} -->\n{text}\n<!-- end -->"

    for page in (root / "docs/performance.md", root / "README.md"):
        text = re.sub(r"<!-- ([\w-]+) -->\n.*?<!-- end -->", filled, page.read_text("utf-8"), flags=re.DOTALL)
        page.write_text(text, "utf-8")
    (root / "docs/performance.svg").write_text(chart.draw(speedups, processor(results) or ""))


def processor(results: dict[str, Any]) -> str | None:
    """The one that all timings are from."""
    return re.split(r", \d+ cores", results["machine"])[0] if "machine" in results else None


def _listed(results: dict[str, Any], table: str, models: Sequence[Model]) -> _Rows:
    measured = results.get(table, {})
    return {model.title: measured[model.title] for model in models if model.title in measured}


def _speedups(times: dict[str, float]) -> dict[str, float]:
    usual = next((times[name] for name in _USUAL if name in times), None)
    return {side: usual / time for side, time in times.items() if usual and side not in _USUAL}


def _table(head: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    lines = ["| " + " | ".join(row) + " |" for row in (head, *rows)]
    return "\n".join([lines[0], "|---|" + "---:|" * (len(head) - 1), *lines[1:]])


def _figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 99.95 else f"{value:#.3g}"


def _machine(machine: str) -> str:
    pins = dict(re.findall(r"(\S+)==(\S+)", (ROOT / "benchmarks/requirements.txt").read_text()))
    versions = ", ".join(f"{name} {pins[package]}" for name, package in zip(rivals.NAMES, _PACKAGES, strict=True))
    return f"Machine: {machine}.\nRivals: {versions}."


def _host(host: _Rows, speedups: _Rows) -> str:
    rows = []
    for title, row in host.items():
        times, best = row["ns"], min(row["ns"].values())
        cells = {side: "**" * (t == best) + _figure(t / 1000) + "**" * (t == best) for side, t in times.items()}
        cells |= dict.fromkeys(row["problems"], "fails")
        entrants = next(names for names in rivals.BY_FORMAT.values() if names[0] in cells)
        cells = dict.fromkeys(entrants, "not run") | cells
        ratios = [f"{_figure(speedups[title][side])}x" if speedups[title] else "" for side in _OURS]
        rows.append([title, *(cells.get(side, "") for side in (*_OURS, *rivals.NAMES)), *ratios])
    lines = [_table(["Model", "Ours, C", "Ours, LLVM", *rivals.NAMES, "C's speed-up", "LLVM's speed-up"], rows), ""]
    for side in _OURS:
        ratios_of_side = [row[side] for row in speedups.values() if row] or [1.0]
        losses = [
            f"{title} (to {name}, by {row['ns'][side] / time - 1:.0%})"
            for title, row in host.items()
            for name, time in row["ns"].items()
            if name not in _OURS and time < row["ns"][side]
        ]
        verdict = f"It loses on {'; '.join(losses)}." if losses else "It loses to no rival that was timed."
        lines.append(
            f"- {side}: the geometric mean of the speed-ups is {geometric_mean(ratios_of_side):.1f}x. {verdict}"
        )
    return "\n".join(lines)


def _problems(host: _Rows) -> str:
    models: dict[tuple[str, str], list[str]] = {}
    for title, row in host.items():
        for name, problem in row["problems"].items():
            problem = re.sub(r"#\d+ 0x.*", "crashed", problem)  # the last line of a stack dump
            short = problem if len(problem) <= 140 else f"{problem[:140]}..."
            models.setdefault((name, short.replace("`", "'")), []).append(title)
    return "\n".join(f"- {name} on {'; '.join(titles)}: `{why}`" for (name, why), titles in sorted(models.items()))


def _weights(measured: _Rows) -> str:
    rows = []
    for title, row in measured.items():
        for weights in ("float16", "int8"):
            gains = [f"{row['ns'][f'float32 {side}'] / row['ns'][f'{weights} {side}']:.2f}x" for side in _OURS]
            rows.append([title, weights, *gains, f"{max(row['errors'][f'{weights} {side}'] for side in _OURS):.1e}"])
    return _table(["Model", "`--weights`", "C's speed-up", "LLVM's speed-up", "Error"], rows)


def _threads(times: dict[str, float]) -> str:
    pairs = {side: (times[f"{side} 1"] / 1000, times[f"{side} 2"] / 1000) for side in _OURS}
    rows = [[side, _figure(one), _figure(two), f"{one / two:.2f}x"] for side, (one, two) in pairs.items()]
    return _table(["Back end", "One thread, µs", "Two threads, µs", "Speed-up"], rows)


def _ticks(measured: _Rows) -> str:
    rows = [[title, f"{mean:,.0f}", f"{worst:,}", f"{worst / mean:.2f}"] for title, (mean, worst) in measured.items()]
    return _table(["Program", "Mean", "Worst", "Worst over mean"], rows)


def _resnet50(row: dict[str, Any]) -> str:
    ours, theirs = row["ns"]["C"] / 1e6, row["ns"]["onnxruntime"] / 1e6
    return (
        f"One image takes {ours:.1f} ms in our C and {theirs:.1f} ms in onnxruntime: a speed-up of "
        f"{theirs / ours:.2f}x.\nOur output is within {row['error']:.1e} of the peak of Keras's.\n\n"
        + _costs(row["steps"])
    )


def _distilgpt2(row: dict[str, Any]) -> str:
    ours, theirs = row["ns"]["C"] / 1e6, row["ns"]["onnxruntime"] / 1e6
    times = f"A token takes {ours:.1f} ms in our C and {theirs:.1f} ms in onnxruntime"
    return f"{times}: a speed-up of {theirs / ours:.2f}x.\n\n{_costs(row['steps'])}"


def _costs(steps: dict[str, dict[str, float]]) -> str:
    rows = [[step, f"{x['cpu_s']:.1f}", f"{x['wall_s']:.1f}", f"{x['peak_mib']:,.0f}"] for step, x in steps.items()]
    return _table(["Step", "CPU seconds", "Elapsed seconds", "Peak memory, MiB"], rows)


def _toolchain(ours: str) -> str:
    theirs = boards.BASELINE
    return (
        f"- Ours: measured with {ours}.\n"
        f"- Baseline: recorded with TFLite Micro {theirs['tflite-micro']}, CMSIS-NN {theirs['cmsis-nn']} and "
        f"{theirs['compiler']}."
    )


def _baseline(target: str, title: str) -> dict[str, int]:
    return dict(boards.BASELINE[target][_BOARD_MODELS[title].source])


def _board(target: str, measured: _Rows) -> str:
    rows, has_cycles = [], all("cycles" in ours for ours in measured.values())
    for title, ours in measured.items():
        theirs = _baseline(target, title)
        pairs = [f"{side[key]:,}" for key in ("instructions", "ram", "flash") for side in (ours, theirs)]
        rows.append([title, *pairs[:2], f"{_figure(theirs['instructions'] / ours['instructions'])}x", *pairs[2:]])
        rows[-1] += [f"{ours['cycles']:,}"] if has_cycles else []
    head = ["Model", "Instructions", "Baseline's", "Ratio", "RAM", "Baseline's", "Flash", "Baseline's"]
    return _table(head + ["Our cycles, estimated"] * has_cycles, rows)


def _cycles(measured: _Rows) -> str:
    rows = []
    for model in (model for model in CYCLES if model.title in measured):
        ours, theirs = measured[model.title], ["", "", ""]
        if record := boards.RECORDS.get(model.source):
            ratio = f"{_figure(record['cycles'] / ours['cycles'])}x"
            theirs = [f"{record['cycles']:,}", ratio, f"{record['by']}, {record['round']}"]
        rows.append([model.title, f"{ours['cycles']:,}", *theirs, f"{ours['ram']:,}", f"{ours['flash']:,}"])
    head = ["Our cycles, estimated", "Record, measured on a chip", "Ratio", "Record by", "Our RAM", "Our flash"]
    return _table(["Model", *head], rows)


def _record_ratios(measured: _Rows) -> list[float]:
    """Of the models as MLPerf Tiny runs them, with no limit on RAM."""
    plain = [model for model in CYCLES if model.title in measured and not model.options]
    return [boards.RECORDS[model.source]["cycles"] / measured[model.title]["cycles"] for model in plain]


def _cycles_headline(ratios: Sequence[float]) -> str:
    return (
        f"On a Cortex-M4, the best MLPerf Tiny results for {len(ratios)} models take {_span(ratios)} our cycles.\n"
        "Theirs were measured on a chip; ours are estimates that assume no wait states."
    )


def _span(ratios: Sequence[float]) -> str:
    return " to ".join(dict.fromkeys(f"{_figure(ratio)}x" for ratio in (min(ratios), max(ratios))))


def _host_headline(ratios: Sequence[float]) -> str:
    return (
        f"On one desktop core, the generated C runs {len(ratios)} models at {_span(ratios)} the speed of onnxruntime "
        f"or LiteRT.\nThe geometric mean is {geometric_mean(ratios):.1f}x."
    )


def _boards_headline(counts: dict[str, _Rows]) -> str:
    """A sliding window stands apart, as it gains by doing less work."""
    ratios: dict[str, list[float]] = {}
    for target, rows in counts.items():
        for title, ours in rows.items():
            kind = "a sliding wake-word window" if "hop" in _BOARD_MODELS[title].options else "whole models"
            ratios.setdefault(kind, []).append(_baseline(target, title)["instructions"] / ours["instructions"])
    spans = ", and ".join(f"{_span(values)} for {kind}" for kind, values in ratios.items())
    return (
        f"In Cortex-M4 and M55 instructions, its gain over recorded counts of TFLite Micro with CMSIS-NN is\n{spans}."
    )
