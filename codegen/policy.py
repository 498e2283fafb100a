"""What the user wants of the generated code, as against what the processor can do, which is a `Target`."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from codegen.targets.description import Target


@dataclass(frozen=True)
class Policy:
    spends_memory: bool = False
    """Whether whole tensors may be kept a second time, padded or converted, to make the kernels simpler and faster."""
    unrolls: bool = True
    """Whether code may be written out several times over, to save loops and calls."""
    half_weights: bool = False
    """Whether to store float weights in 16 bits where that loses nothing."""
    choices: Mapping[str, str] = field(default_factory=dict)
    """Measured choices that override the cost model's, as `Kernel.choose` names them."""
    spends_flash: bool = True
    """Whether weights may be stored in a larger form that is faster to compute with, as Winograd's method needs."""
    spends_workspace: bool = True
    """Whether a kernel may take more workspace than it must, to be faster."""
    schedules: bool = True
    """Whether we order the instructions of inner loops ourselves, where the target gains: routines, and scheduled
    floats. What the compiler makes of plain loops is slower, and often smaller."""
    runs_blocks: bool = True
    """Whether a step of several frames may run them layer by layer, which takes memory for each layer's results."""
    makes_rings: bool = True
    """Whether a cache that the model shifts may become a ring buffer, which holds the new frames too."""
    arena_bytes: int | None = None
    """If set, layers run in stripes of rows as far as the arena needs that to stay within this."""
    calls: int = 1
    """How many times a tick calls the kernel that is being written, if that does a stripe of a layer. What more code
    would save counts so many times."""

    @staticmethod
    def of(
        target: Target, optimize: str = "speed", weights: str = "float32", choices: Mapping[str, str] | None = None
    ) -> "Policy":
        """From the values of --optimize and --weights, and what --tuning holds for this target."""
        for_speed = optimize == "speed"
        return Policy(
            spends_memory=for_speed and target.has_ample_memory,
            unrolls=for_speed,
            half_weights=weights == "float16",
            choices=choices or {},
            spends_flash=for_speed,
            spends_workspace=for_speed,
            runs_blocks=for_speed,
        )
