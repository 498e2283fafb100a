"""The loop IR: structured loops over typed scalars and vectors. Both printers read it, and decide nothing."""
