"""When the code and its reference differ, asks other runtimes which of the two is wrong.

A reference is overruled only by two against one: another runtime must differ from it and agree with the code.
A runtime that agrees with both is too coarse to tell them apart, and decides nothing.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from converter.execution.runners import Runner
from converter.result import Conversion
from converter.validation.comparing import Expectation, difference, expectations, given_frames
from converter.validation.references import Reference, other_references
from converter.validation.workload import Trial, replayed
from midlevel_tosa.errors import Refusal
from midlevel_tosa.ir import Array

Results = list[list[Array]]
"""The frames of each output."""


@dataclass(frozen=True)
class Opinion:
    """What one runtime says that the outputs must be."""

    reference: Reference
    trials: list[Trial]
    expected: list[Expectation]

    @staticmethod
    def of(conversion: Conversion, reference: Reference, trials: Sequence[Trial], seed: int) -> "Opinion":
        """`trials` hold this reference's results."""
        return Opinion(reference, [*trials], expectations(conversion, reference, trials, seed))

    @property
    def results(self) -> Results:
        """A frame that is not compared is stood in for by one that is."""
        known = [next((frame for frame in item.frames if frame is not None), None) for item in self.expected]
        return [
            [] if spare is None else [spare if frame is None else frame for frame in item.frames]
            for item, spare in zip(self.expected, known, strict=True)
        ]

    def accepts(self, results: Results) -> bool:
        return not any(difference(got, wanted).problem for got, wanted in zip(results, self.expected, strict=True))


@dataclass(frozen=True)
class Ruling:
    """The opinion that holds. `notes` say who agrees with whom, and `warnings` that the first was overruled."""

    opinion: Opinion
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def results_of(conversion: Conversion, runners: Sequence[Runner], trials: Sequence[Trial]) -> Iterator[Results]:
    compiled = conversion.compiled
    for runner in runners:
        runs = runner.run([trial.ticks for trial in trials])
        yield [given_frames(compiled, index, runs) for index in range(len(compiled.machine.outputs))]


def arbitrate(conversion: Conversion, first: Opinion, ours: Sequence[Results], seed: int) -> Ruling:
    """`ours` has what each back end gives on the first opinion's trials."""
    if all(map(first.accepts, ours)):
        return Ruling(first)
    accuser, notes = first.reference.name, []
    try:
        others = other_references(conversion)
    except Refusal as refusal:
        return Ruling(first, [f"No second reference could be asked: {refusal.problem}."])
    for other in others:
        try:
            second = Opinion.of(conversion, other, replayed(conversion, other, first.trials), seed)
        except Refusal as refusal:
            notes.append(f"A second reference could not be asked: {refusal.problem}.")
            continue
        is_with_first, is_with_code = second.accepts(first.results), all(map(second.accepts, ours))
        if is_with_code and not is_with_first:
            warning = (
                f"The code differs from {accuser}. So does {other.name}, which agrees with the code. "
                "The first is taken to be at fault, and the second is the reference."
            )
            return Ruling(second, warnings=[warning])
        sides = {
            (True, True): f"is within its bounds of both the code and {accuser}, so it cannot decide",
            (True, False): f"agrees with {accuser}, and not with the code",
            (False, False): f"agrees with neither the code nor {accuser}",
        }
        notes.append(f"As a second reference, {other.name} {sides[is_with_first, is_with_code]}.")
    return Ruling(first, notes or ["There is no second reference to ask for this model."])
