"""Measures what docs/performance.md shows. `make benchmarks` runs it; it is not installed with the package."""
