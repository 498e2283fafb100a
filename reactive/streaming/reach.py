"""How long a stream may be: before --max-context changes the results, and before a table of positions runs out."""

from collections.abc import Iterable, Sequence

from midlevel_tosa.errors import Location, Refusal
from reactive.lus.words import MAX_TICKS
from reactive.streaming.plan import Plan


def note_context(plan: Plan, cuts: Sequence[int]) -> None:
    """`cuts` has the input frames after which --max-context cuts each layer short."""
    if (context := plan.max_context) and cuts:
        plan.exact_frames = min(cuts)
        plan.notes.append(f"Attention keeps the last {context:,} frames. After so many, each sees only those.")
    elif context:
        plan.notes.append("--max-context changes nothing: no streamed attention reaches the start, and that far.")


def last_frame(plan: Plan, tables: Iterable[tuple[int, Location]]) -> int:
    """The most frames for which all the tables have entries, or 0 if there is no table."""
    for frames, where in sorted(tables, key=lambda table: table[0])[:1]:
        if frames < 1:
            raise Refusal("its table has no entry for the first frame", "Check the model's positions.", where)
        plan.notes.append(
            f"The table of {where or 'positions'} lasts for {frames:,} {'steps' if plan.caches else 'frames'}. "
            "After that a step sets the error bit, until reset."
        )
        return min(frames, MAX_TICKS)
    return 0
