"""What a conversion writes and tells: the files, the manifest, the summary, budgets and build rules."""

from pathlib import Path

CMAKE_DIR = Path(__file__).resolve().parent / "build_rules"
MAKE_RULES = CMAKE_DIR / "tosa-convert.mk"
