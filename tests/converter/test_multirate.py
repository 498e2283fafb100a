"""models/examples/multirate.lus is right, on one thread and two, and its ticks are even."""

from pathlib import Path

import converter
from tests.codegen.drivers.test_threads import run_under_thread_sanitizer
from tests.converter.random_models import needs_board

EXAMPLE = Path(__file__).parents[2] / "models" / "examples" / "multirate.lus"


def test_it_passes_the_check():
    conversion = converter.convert(EXAMPLE)
    assert {task["period"] for task in conversion.manifest["phases"][0]["tasks"]} == {1, 2, 8}
    assert converter.check(conversion).passed


def test_two_threads_share_it_without_a_race(tmp_path):
    conversion = converter.convert(EXAMPLE, name="m", threads=2, target="generic")  # the same table on any machine
    assert all(any("dense" in name or "gru" in name for name in names) for names in conversion.manifest["schedule"])
    assert converter.check(conversion).passed
    run_under_thread_sanitizer(conversion, tmp_path)


@needs_board("cortex-m4")
def test_the_chosen_phases_even_out_the_ticks_on_cortex_m4():
    conversion = converter.convert(EXAMPLE, target="cortex-m4", emit="obj")
    (counted,) = converter.bench(conversion, frames=32).back_ends.values()
    assert counted.worst_instructions <= 1.25 * counted.mean_instructions
