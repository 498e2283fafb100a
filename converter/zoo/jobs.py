"""One model on one target: what a worker is given, and what it hands back."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from converter.zoo.manifest import Budget, Entry


class Places(BaseModel):
    """Where files are looked for."""

    base: Path
    cache: Path
    mirrors: list[Path]
    data: list[Path]
    offline: bool
    skip_missing: bool
    reuse: bool


class Job(BaseModel):
    entry: Entry
    target: str
    places: Places

    @property
    def key(self) -> str:
        return f"{self.entry.name}/{self.target}"

    @property
    def budget(self) -> Budget:
        return self.entry.budgets.get(self.target, Budget())


class Difference(BaseModel):
    """Between one output of one back end and the source runtime's, in the output's own units."""

    back_end: str
    output: str
    error: float
    peak: float
    allowed: float
    sample: int
    """Where the error is largest, from 0."""


class StepFacts(BaseModel):
    """What shows whether a model still streams. The figures are NAME.json's."""

    streams: bool
    """False if each step is a call of the whole model, and nothing passes from one to the next."""
    first_ticks: dict[str, int]
    """By each name of each output."""
    state_bytes: int
    macs_per_step: int


class Measured(BaseModel):
    """Facts only, so that a new threshold needs no new run. Of several back ends, the worst counts."""

    reference: str
    samples: int
    differences: list[Difference]
    score: float | None
    source_score: float | None
    """None without labels, when `score` compares the code with the source runtime."""
    costs: dict[str, int]
    step: StepFacts
    notes: list[str]
    warnings: list[str] = []
    opinions: list[str] = []
    """Where the code differs from its reference: whose side other runtimes take."""
    accuracy: list[dict[str, Any]] = []
    """With `quantize`: each output's SNR and top-1 agreement against the source runtime."""
    faults: list[str] = []
    """With `quantize`: what fails whatever the entry's limits are."""


class Reply(BaseModel):
    measured: Measured | None = None
    error: str | None = None
    skipped: str | None = None
    cached: bool = False
    lacks_data: str | None = None


@dataclass
class Result:
    job: Job
    reply: Reply
    seconds: float
    failures: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    """Those that are no failures."""

    @property
    def status(self) -> Literal["passed", "failed", "error", "skipped"]:
        if self.reply.error:
            return "error"
        return "failed" if self.failures else "skipped" if self.reply.skipped else "passed"

    @property
    def is_bad(self) -> bool:
        return self.status in ("failed", "error")

    @property
    def messages(self) -> list[str]:
        reply = self.reply
        return list(filter(None, [reply.error, *self.failures, reply.skipped, reply.lacks_data]))

    @property
    def remarks(self) -> list[str]:
        return [*self.messages, *(f"Warning: {warning}" for warning in self.warnings)]
