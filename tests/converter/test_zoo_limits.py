"""A zoo entry's demands that its model still streams."""

import onnx
import pytest

from converter.zoo.jobs import Job, Places, Result
from converter.zoo.manifest import Entry
from converter.zoo.verdict import failures
from converter.zoo.worker import work

# `y` looks one frame ahead, with 3 multiply-adds a frame. `total` needs all 12 frames.
MODEL = """<ir_version: 8, opset_import: ["": 17]>
g (float[1, 1, 12] x) => (float[1, 1, 12] y, float[1, 1] total)
<float[1, 1, 3] w = {0.5, -1.5, 2}, float[1] b = {0.25}> {
  y = Conv<pads = [1, 1]>(x, w, b)
  total = ReduceMax<axes = [2], keepdims = 0>(x)
}"""


@pytest.fixture(scope="module")
def judged(tmp_path_factory):
    folder = tmp_path_factory.mktemp("zoo")
    onnx.save(onnx.parser.parse_model(MODEL), folder / "m.onnx")
    places = Places(base=folder, cache=folder, mirrors=[], data=[], offline=True, skip_missing=False, reuse=True)

    def judged(streaming=True, **limits):
        entry = Entry(name="m", path="m.onnx", options={"streaming": streaming, "emit": "llvm"}, **limits)
        job = Job(entry=entry, target="host", places=places)
        reply = work(job)
        assert reply.measured, reply.error
        return reply, list(failures(Result(job, reply, 0)))

    return judged


def test_limits_that_are_just_met_pass_and_need_no_new_measurement(judged):
    state = judged()[0].measured.step.state_bytes
    reply, found = judged(first_output_by=12, max_state_bytes=state, max_macs_per_step=6)
    assert reply.cached and found == []
    assert judged(first_output_by={"y": 2}, max_state_bytes="1K")[1] == []


@pytest.mark.parametrize(
    ("limits", "message"),
    [
        ({"first_output_by": 11}, "'total' first comes on tick 12"),
        ({"first_output_by": {"y": 1}}, "'y' first comes on tick 2"),
        ({"first_output_by": {"totl": 99}}, "Did you mean 'total'?"),
        ({"max_state_bytes": 7}, "'max_state_bytes' is 7"),
        ({"max_macs_per_step": 2}, "'max_macs_per_step' is 2"),
        ({"first_output_by": 99, "streaming": False}, "does not stream"),
    ],
)
def test_each_limit_fails_on_its_own(judged, limits, message):
    (failure,) = judged(**limits)[1]
    assert message in failure
