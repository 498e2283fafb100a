"""Random streamed programs with every kind of pacing."""

import numpy as np

from midlevel_tosa.dims import T
from reactive.streaming import StreamOptions, to_program
from tests.reactive.random_graphs import RandomModel

MASKED = (54, 57, 40)  # seeds with a masked output, which is rare


def random_program(seed):
    """The program, and the inputs of enough steps for two windows."""
    rng, mode = np.random.default_rng(seed), ("windows", "unbounded", "windows", "hops")[seed % 4]
    window, frames, is_fixed = int(rng.integers(5, 16)), int(rng.choice([1, 1, 1, 2, 3])), mode != "unbounded"
    made = RandomModel(seed, window if is_fixed else T, integer=seed % 3 > 0, whole=is_fixed, margins=seed % 5 == 0)
    hop = int(rng.integers(1, 4)) if mode == "hops" else None
    options = StreamOptions(True, {"x0": 1}, detect_state=False, hop=hop, frames_per_step=frames)
    program = to_program(made.model, options).program
    return program, [[made.array(*port.type.shape) for port in program.inputs] for _ in range(32 // frames)]
