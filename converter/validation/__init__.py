"""Holds generated code against the source model's own runtime: `check` and the self-test."""
