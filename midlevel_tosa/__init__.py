"""The typed SSA core, TOSA's operators, their NumPy meaning, and graph rewrites."""
