"""The result of `bench --per-layer`."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

from codegen.program import Site
from converter.measurement.estimates import Clock, figure
from converter.measurement.profiling.limits import Limits

_NAME_WIDTH = 44


@dataclass(frozen=True)
class KernelCost:
    """One place that calls a kernel. All but `calls_per_step` is for one call."""

    layer: str
    kind: str
    kernel: str
    calls_per_step: float
    macs: int
    bytes_moved: int
    cost: float
    """In the profile's unit."""
    least_ns: float | None = None
    limited_by: str | None = None
    instructions: float | None = None
    """On an emulated board."""

    @staticmethod
    def of(site: Site, calls_per_step: float, cost: float, limits: Limits | None = None) -> "KernelCost":
        where, (least, bound) = site.location, limits.least_ns(site) if limits else (None, None)
        return KernelCost(
            where.name, where.kind, site.call.name, calls_per_step, site.macs, site.nbytes, cost, least, bound
        )

    @property
    def per_step(self) -> float:
        return self.cost * self.calls_per_step


@dataclass(frozen=True)
class LayerCost:
    layer: str
    kind: str
    per_step: float
    """Of all its kernels' calls, in the profile's unit."""


@dataclass(frozen=True)
class Profile:
    back_end: str
    unit: str
    """"ns"; or on an emulated board, estimated "cycles" if it has timings and else "instructions"."""
    steps: int
    whole_step: float
    """The mean of the unchanged code, measured apart from its kernels."""
    kernels: list[KernelCost]
    """In program order."""
    limits: Limits | None = None
    estimate: str | None = None
    """What cycles assume."""
    ticks: Sequence[int] = ()
    """On an emulated board: each whole step."""
    clock: Clock | None = None
    warnings: Sequence[str] = ()

    @property
    def layers(self) -> list[LayerCost]:
        """The dearest first."""
        totals = defaultdict[tuple[str, str], float](float)
        for kernel in self.kernels:
            totals[kernel.layer, kernel.kind] += kernel.per_step
        return [LayerCost(*where, total) for where, total in sorted(totals.items(), key=lambda item: -item[1])]

    def to_json(self) -> dict[str, Any]:
        found, clock = asdict(self) | {"worst_step": max(self.ticks, default=None)}, self.clock
        del found["warnings"]
        found["layers"] = [asdict(x) | ({"ms": clock.milliseconds(x.per_step)} if clock else {}) for x in self.layers]
        return found | (clock.figures(self.whole_step, max(self.ticks)) if clock else {})

    def __str__(self) -> str:
        total = sum(kernel.per_step for kernel in self.kernels)
        head = ["Layer", "Kernel", "Calls/step", "MACs/call", "Bytes/call", f"{self.unit}/call", "Share"]
        rows = [head + ["Of its limit"] * bool(self.limits) + ["Instructions", "Cycles/MAC"] * bool(self.estimate)]
        rows[0] += ["ms/call"] * bool(self.clock)
        for kernel in sorted(self.kernels, key=lambda kernel: -kernel.per_step):
            rows.append(_row(kernel, total))
            if self.estimate:
                rows[-1] += [f"{kernel.instructions:,.0f}", f"{kernel.cost / kernel.macs:.2f}" if kernel.macs else "-"]
            if self.clock:
                rows[-1].append(figure(self.clock.milliseconds(kernel.cost)))
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = [f"Kernel calls of the {self.back_end} code over {self.steps} random steps, dearest first:"]
        for row in rows:
            cells = (f"{cell:{'<' if i < 2 else '>'}{widths[i]}}" for i, cell in enumerate(row))
            lines.append("  " + "  ".join(cells))
        return "\n".join([*lines, self.totals])

    @property
    def totals(self) -> str:
        """What follows the table."""
        total, unit = sum(kernel.per_step for kernel in self.kernels), "estimated " * bool(self.estimate) + self.unit
        worst = f", and {max(self.ticks):,} on the worst tick" if self.ticks else ""
        lines = [
            f"The kernels add up to {total:,.0f} {unit} per step; a whole step takes {self.whole_step:,.0f}{worst}."
        ]
        if clock := self.clock:
            lines += [f"  {title:44}{cell:>10}" for title, cell in clock.rows(self.whole_step, max(self.ticks))]
            lines += clock.verdict(self.whole_step, max(self.ticks))
        lines += [self.estimate] if self.estimate else []
        if limits := self.limits:
            reads = ", ".join(f"{rate:.0f} from {size >> 10:,} KiB" for size, rate in limits.bytes_read.items())
            vectors = f"with {limits.vector_bits}-bit vectors" if limits.vector_bits else "without vectors"
            lines += [
                "Each kernel was timed alone, with warm caches. One core of this machine was measured at:",
                f"  Processor  {limits.processor}, {vectors}",
                f"  GMAC/s     {limits.float_macs:.0f} in float32, {limits.integer_macs:.0f} in int8",
                f"  GB/s read  {reads}",
            ]
        return "\n".join(lines)


def _row(kernel: KernelCost, total: float) -> list[str]:
    name = ascii(kernel.layer)[1:-1] if not kernel.layer.isprintable() else kernel.layer
    name = f"{name} ({kernel.kind})" if name and kernel.kind else name or kernel.kind or "-"
    cells = [
        name if len(name) <= _NAME_WIDTH else "..." + name[3 - _NAME_WIDTH :],
        kernel.kernel,
        f"{kernel.calls_per_step:,.3f}".rstrip("0").rstrip("."),
        f"{kernel.macs:,}",
        f"{kernel.bytes_moved:,}",
        f"{kernel.cost:,.0f}",
        f"{kernel.per_step / (total or 1):.1%}",
    ]
    if kernel.least_ns is not None:
        cells.append(f"{kernel.least_ns / kernel.cost:.0%} {kernel.limited_by:7}")
    return cells
