"""Kernels: Python functions that write the loop IR of one task, for any target."""
