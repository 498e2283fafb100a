"""The task IR, between the graph and the loops: a tree of kernel calls on strided views of buffers."""
