"""An input whose shape may still have free dimensions."""

from dataclasses import dataclass, replace

from midlevel_tosa.dims import Dim, T
from midlevel_tosa.errors import Refusal
from midlevel_tosa.ir import DType, TensorType


@dataclass(frozen=True)
class Declared:
    """An input as the file declares it. A free dimension is a name, or "" if it has none; an unknown rank is None."""

    name: str
    dtype: DType
    shape: tuple[Dim | str, ...] | None
    signature_name: str | None = None

    @property
    def dims(self) -> tuple[Dim | str, ...]:
        if self.shape is None:
            raise Refusal(f"the input {self.name!r} has no shape", f"Give it one with --input-shape {self.name}=...")
        return self.shape

    @property
    def free(self) -> list[int]:
        return [axis for axis, dim in enumerate(self.dims) if isinstance(dim, str)]

    def bind(self, sizes: dict[str, Dim]) -> "Declared":
        return replace(self, shape=tuple(sizes.get(dim, dim) if isinstance(dim, str) else dim for dim in self.dims))

    def typed(self, time_axis: int | None) -> TensorType:
        sizes = [T if axis == time_axis else 1 if isinstance(dim, str) else dim for axis, dim in enumerate(self.dims)]
        return TensorType(self.dtype, tuple(sizes))

    def __str__(self) -> str:
        return f"{self.name!r} [{', '.join(str(dim) or '?' for dim in self.dims)}]"
