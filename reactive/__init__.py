"""The lus operators, the streaming pass, clocks, scheduling and a tick interpreter."""
