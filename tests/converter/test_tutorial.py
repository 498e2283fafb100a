"""Runs the tutorial's commands, and holds their output to what it shows."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.converter.random_models import needs, needs_board

ROOT = Path(__file__).parents[2]
# Sizes and cycles depend on the compiler's version, and rounding errors on the processor.
MEASURED = re.compile(r"\d{1,3}(?:,\d{3})+|\d+\.\d+(?=%)|\d\.\de-0\d")


def assert_shown(shown, output):
    pattern = f"({MEASURED.pattern})".join(map(re.escape, MEASURED.split(" ".join(shown.split()))))
    found = re.search(pattern, " ".join(output.split()))
    assert found, f"{shown!r} is not in:\n{output}"
    for told, got in zip(MEASURED.findall(shown), found.groups(), strict=True):
        if "e-" not in told:
            assert float(got.replace(",", "")) == pytest.approx(float(told.replace(",", "")), rel=0.08), shown


@needs("make")
@needs_board("cortex-m4")
def test_the_tutorial(tmp_path):
    (tmp_path / "models").symlink_to(ROOT / "models")
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    folder, commands = tmp_path, 0
    for kind, block in re.findall(r"(?s)```(\w+)\n(.*?)```", (ROOT / "docs/tutorial.md").read_text("utf-8")):
        if kind == "toml":
            (folder / "digits.toml").write_text(block)
        elif kind == "lustre":
            assert all(part in (folder / "firmware/digits.lus").read_text() for part in block.split("  ...\n"))
        for step in re.split(r"(?m)^\$ ", block.replace("\\\n", ""))[1:]:
            command, *shown = step.splitlines()
            if command.startswith("cd "):
                folder /= command.removeprefix("cd ")
                continue
            done = subprocess.run(command, shell=True, cwd=folder, env=environment, capture_output=True, text=True)
            assert done.returncode == ("tosa-convert: error" in step), done.stderr
            commands += 1
            for line in shown:
                assert_shown(line, done.stdout + done.stderr)
    assert commands == 10
