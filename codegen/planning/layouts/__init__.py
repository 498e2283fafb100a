"""Layout assignment: chooses the order in which each buffer's axes lie in memory, for all its readers and writers.

Kernels are written for any strides, so a transpose costs nothing where it stands. It is paid for by whichever task then
walks across the rows, an element at a time, or by a copy that `coalesce` cannot remove. For a state that packs h and c
as [128, 2], every access has a stride of 2. Laid out as [2, 128], each is whole vectors, and the updates are in place.
A ring of attention's keys gets time innermost in the same way: one strided write is cheaper than many strided reads.

`orders` lists the ways in which a buffer could lie, `costs` estimates a task by its strides, and `search` chooses.
No task is added, and only the order of a float sum can change with the addresses. The ports lie as the caller has them.
"""

from codegen.planning.layouts.search import assign_layouts

__all__ = ["assign_layouts"]
