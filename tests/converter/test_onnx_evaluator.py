"""The second reference for ONNX models."""

from pathlib import Path

import numpy as np
import pytest

import converter
from converter.validation.references import other_references, reference_for
from midlevel_tosa.errors import Refusal
from tests.frontends.onnx_support import compare, floats, parse, reference

DATA = Path(__file__).parents[1] / "data"
SCALED = (
    "g (float[3, 5] x, float[5] gain) => (float[3, 5] y, float z) { y = Mul(x, gain)\n z = ReduceMax<keepdims = 0>(y) }"
)


@pytest.mark.parametrize(
    ("source", "options"),
    [(parse(SCALED), {"fix": {"gain": 1.5}}), (DATA / "dynamo_lstm_external_data.onnx", {})],
    ids=["fixed", "external"],
)
def test_it_agrees_with_onnxruntime(source, options):
    conversion = converter.convert(source, **options)
    (second,) = other_references(conversion)
    feed = {x.name: floats(*x.shape) for x in conversion.compiled.model.graph.arguments}
    ours, theirs = second.call(feed), reference_for(conversion).call(feed)
    assert list(ours) == list(theirs) and second.rounding is None
    compare(ours.values(), theirs.values())
    assert second.time(feed, 0.001) > 0 and second.overhead(0.001) > 0


def test_what_it_cannot_run_is_a_refusal():
    source = parse("g (float[3] x) => (float[3] y) { y = com.microsoft.Gelu(x) }")
    source.opset_import.add(domain="com.microsoft", version=1)
    (second,) = other_references(converter.convert(source))
    with pytest.raises(Refusal, match=r"evaluator of onnx .* cannot run the model"):
        second.call({"x": np.ones(3, np.float32)})


@pytest.mark.parametrize("body", ["q = Softmax<axis = 1>(p)", "q = ReduceSum<axes = [1]>(p)"])
def test_both_references_read_a_function_at_its_own_opset(body):
    function = f'<domain: "local", opset_import: ["": 11]> F (p) => (q) {{ {body} }}'
    conversion = converter.convert(parse(f"g (float[2, 3, 5] x) => (float[] y) {{ y = local.F(x) }} {function}"))
    x = floats(2, 3, 5)
    expected = reference(parse(f"g (float[2, 3, 5] p) => (q) {{ {body} }}", 11), {"p": x})
    for runtime in (reference_for(conversion), *other_references(conversion)):
        compare(runtime.call({"x": x}).values(), expected)


def test_other_formats_have_none():
    assert other_references(converter.convert(DATA / "tosa_accumulator.mlir")) == []
