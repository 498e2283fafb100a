"""`--report`: one HTML page, with no script and nothing to fetch, made from the step machine and the program."""

from converter.report.page import render, require_writable, save

__all__ = ["render", "require_writable", "save"]
