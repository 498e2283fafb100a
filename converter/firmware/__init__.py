"""What a firmware build needs around the generated code: budgets, a self-test and build rules."""

from pathlib import Path

CMAKE_DIR = Path(__file__).resolve().parent / "build_rules"
MAKE_RULES = CMAKE_DIR / "tosa-convert.mk"
