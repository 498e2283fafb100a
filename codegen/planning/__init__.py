"""Decides which kernels run, in which order, and where their data lies. In the order in which they run:

1. `legalize` rewrites the operations that have no kernel, and `narrowing` keeps 48-bit sums in 32 where they fit.
2. `bufferize` turns the operations into tasks, which `fusion` groups, and gives each result a buffer.
3. `coalesce` removes copies. `layouts` then chooses each buffer's order of axes, which may let more of them go.
4. `ordering` reorders independent tasks to need less memory.
5. If the arena would be too large, `widening` stores results narrower, and `stripes` runs layers a few rows at once.
6. `arena` gives each buffer its offset, with some results `overwriting` their operands.

Where the policy spends memory, tasks keep their order and overwrite nothing.
"""
