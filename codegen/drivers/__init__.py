"""Writes a program's public functions around its kernels. There is one driver for each way of running a tick.

`step` runs it in one call. `threads`, `spread` and `automaton` derive from that.
"""
