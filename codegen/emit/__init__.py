"""Prints a program as C or LLVM IR, with its header and its runtime. Nothing here decides anything."""
