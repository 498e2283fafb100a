"""The command line of `tosa-convert zoo`."""

import contextlib
import fnmatch
import os
import re
import signal
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from converter.artifacts.files import write_all
from converter.exits import FAILED, PROGRAM, WRONG_USAGE, fail
from converter.options import UsageError
from midlevel_tosa.errors import Refusal

if TYPE_CHECKING:
    from converter.zoo.jobs import Job, Result

app = typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)


@app.command(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120})
def zoo(
    manifest: Annotated[Path, Argument(metavar="MANIFEST", help="A TOML file that lists the models.")],
    output: Annotated[
        Path | None, Option("-o", "--output", metavar="DIR", help="Write junit.xml, results.json and summary.md here.")
    ] = None,
    only: Annotated[
        list[str] | None, Option(metavar="PATTERN", help="Only these NAME or NAME/TARGET, with * and ?. Repeatable.")
    ] = None,
    shard: Annotated[str, Option(metavar="I/N", help="Do the I-th of N shares, counted from 1.")] = "1/1",
    jobs: Annotated[
        int | None, Option("-j", "--jobs", min=1, metavar="N", help="Models at once. By default, one for each core.")
    ] = None,
    timeout: Annotated[int, Option(min=1, metavar="S", help="Seconds for a model with no 'timeout' of its own.")] = 600,
    baseline: Annotated[Path | None, Option(metavar="FILE", help="Fail on a regression against this file.")] = None,
    save_baseline: Annotated[Path | None, Option(metavar="FILE", help="Record what passed in this file.")] = None,
    slack: Annotated[int, Option(min=0, metavar="PERCENT", help="How far a cost may exceed the baseline's.")] = 1,
    mirror: Annotated[
        list[Path] | None, Option(metavar="DIR", help="Find URLs' files here by sha256; download nothing. Repeatable.")
    ] = None,
    offline: Annotated[bool, Option("--offline", help="Download nothing.")] = False,
    data: Annotated[list[Path] | None, Option(metavar="DIR", help="Also look for data files here. Repeatable.")] = None,
    skip_missing: Annotated[
        bool, Option("--skip-missing", help="Skip a model that is absent, and use random input where data is.")
    ] = False,
    cache: Annotated[
        Path | None, Option(metavar="DIR", help="For downloads and results. By default, ~/.cache/tosa-convert.")
    ] = None,
    no_cache: Annotated[bool, Option("--no-cache", help="Measure again what has been measured.")] = False,
    strict: Annotated[bool, Option("--strict", help="Fail a model on any warning.")] = False,
    as_json: Annotated[bool, Option("--json", help="Print the results as JSON.")] = False,
) -> None:
    """Convert each model of MANIFEST, compare it with its source runtime and labels, and hold it to its budgets."""
    from converter.zoo import reports, verdict
    from converter.zoo.baseline import read_baseline, regressions, updated
    from converter.zoo.jobs import Job, Places
    from converter.zoo.manifest import read_manifest
    from converter.zoo.sources import default_cache

    try:
        for folder in [*(mirror or ()), *(data or ())]:
            if not folder.is_dir():
                raise UsageError(f"{folder} is not a folder. Check --mirror and --data.")
        places = Places(
            base=manifest.parent,
            cache=cache or default_cache(),
            mirrors=mirror or [],
            data=data or [],
            offline=offline,
            skip_missing=skip_missing,
            reuse=not no_cache,
        )
        entries = read_manifest(manifest).model
        everything = [Job(entry=entry, target=target, places=places) for entry in entries for target in entry.targets]
        records = read_baseline(baseline) if baseline else {}
        saved = read_baseline(save_baseline) if save_baseline and save_baseline.exists() else {}
        results = _run(_chosen(everything, only or [], shard), jobs or _cores(), timeout)
        for result in results:
            result.failures += verdict.failures(result)
            warnings = [*result.reply.measured.warnings] if result.reply.measured else []
            if record := records.get(result.job.key):
                result.failures += regressions(result, record, slack / 100)
            elif baseline and result.reply.measured:
                warnings.append(f"{baseline} has no record of {result.job.key!r}.")
            if strict or result.job.entry.options.get("strict"):
                result.failures += [f"a warning, which is a failure when strict: {text}" for text in warnings]
            else:
                result.warnings = warnings
        if output:
            forms = {"junit.xml": reports.as_junit, "results.json": reports.as_json, "summary.md": reports.as_markdown}
            write_all(output, {name: form(results).encode() for name, form in forms.items()})
        if save_baseline:
            write_all(save_baseline.parent, {save_baseline.name: updated(saved, results).encode()})
    except UsageError as error:
        fail(WRONG_USAGE, str(error), as_json)
    except Refusal as refusal:
        fail(FAILED, str(refusal), as_json)
    print(reports.as_json(results).rstrip() if as_json else reports.as_text(results), flush=True)
    for warning in reports.warnings(results):
        print(f"{PROGRAM}: warning: {warning}", file=sys.stderr)
    if problems := reports.problems(results):
        print(*(f"{PROGRAM}: error: {problem}" for problem in problems), sep="\n", file=sys.stderr)
        raise typer.Exit(FAILED)


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _chosen(jobs: list["Job"], patterns: list[str], shard: str) -> list["Job"]:
    match = re.fullmatch(r"(\d+)/(\d+)", shard)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise UsageError(f"--shard {shard!r} is not of the form I/N with I from 1 to N, such as 2/4.")

    def matches(job: "Job", pattern: str) -> bool:
        return any(fnmatch.fnmatchcase(name, pattern) for name in (job.key, job.entry.name))

    for pattern in patterns:
        if not any(matches(job, pattern) for job in jobs):
            raise UsageError(f"--only {pattern!r} matches none of {', '.join(job.key for job in jobs)}.")
    kept = [job for job in jobs if not patterns or any(matches(job, pattern) for pattern in patterns)]
    return kept[int(match[1]) - 1 :: int(match[2])]


def _run(jobs: list["Job"], workers: int, timeout: float) -> list["Result"]:
    """Shows a bar on a terminal, and a line for each job in a log."""
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    from converter.zoo.pool import run_all

    console, done = Console(stderr=True), {}
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    # A cancelled CI job must take its workers with it.
    handler = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        with (
            Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar,
            contextlib.closing(run_all(jobs, workers, timeout)) as results,
        ):
            task = bar.add_task("Checking", total=len(jobs))
            for result in results:
                done[result.job.key] = result
                bar.advance(task)
                if not console.is_terminal:
                    print(f"[{len(done)}/{len(jobs)}] {result.job.key!r} took {result.seconds:.1f} s", file=sys.stderr)
    finally:
        signal.signal(signal.SIGTERM, handler)
    return [done[job.key] for job in jobs]
