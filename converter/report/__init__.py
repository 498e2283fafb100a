"""`--report`: one HTML page, with no script and nothing to fetch, made from the step machine and the program."""

from converter.report.page import render, save

__all__ = ["render", "save"]
