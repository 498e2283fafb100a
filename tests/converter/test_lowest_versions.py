"""CI can vouch for the lower bounds only if it installs exactly those."""

import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_the_lowest_versions_are_the_lower_bounds():
    required = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    pins = [line for line in (ROOT / "constraints-lowest.txt").read_text().splitlines() if not line.startswith("#")]
    assert sorted(pin.split("==") for pin in pins) == sorted(bound.split(">=") for bound in required)
