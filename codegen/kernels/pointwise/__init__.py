"""Pointwise operators, computed in registers: on their own, or on the results of another kernel."""
