"""Runs generated code, in this process or on an emulated board, and fits the user's data to it."""
