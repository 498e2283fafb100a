"""Models that a Lustre program imports. The expected values are the source runtimes'."""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

import converter
from converter.execution.runners.emulated import emulated_runners
from converter.options import Options
from converter.pipeline.imports import Importer
from frontends.lustre.typing_rules import spelled
from midlevel_tosa.errors import Refusal
from tests.converter.random_models import needs_board
from tests.reactive.ticks import assert_close

DATA = Path(__file__).parents[1] / "data"
LSTM = "keras3_lstm.onnx"


def program(folder, model, options, nodes, **keywords):
    (folder / "p.lus").write_text(f'import m = "{DATA / model}" {options};\n{nodes}')
    return converter.convert(folder / "p.lus", **{"target": "generic"} | keywords)


def frames(count):
    return np.random.default_rng(0).normal(size=(count, 40)).astype(np.float32)


def answer(window):
    session = onnxruntime.InferenceSession(DATA / LSTM)
    return session.run(None, {session.get_inputs()[0].name: window[None]})[0][0]


def instructions(conversion, ticks):
    (runner,) = emulated_runners(conversion)
    ports = conversion.compiled.machine.inputs
    stream = [[np.resize(x * 9, port.type.shape).astype(port.type.dtype) for port in ports] for x in frames(ticks)]
    return runner.measure(stream).mean_instructions


GATED = """
node main(x: float^40; awake, again: bool) returns (ready: bool; y: float^4 when ready)
var done: bool; z: float^4;
let
  (done, z) = reset m(x when awake) every again;
  ready = merge awake done false;
  y = (merge awake (merge done z (0.0^4)) (0.0^4)) when ready;
tel
"""


def test_a_model_sees_only_the_ticks_of_its_clock_since_its_restart(tmp_path):
    model, x = program(tmp_path, LSTM, "with streaming", GATED).load(), frames(120)
    outputs = [model.step(x[t], np.array(t % 2 == 0), np.array(t == 11))[1] for t in range(120)]
    assert [t for t, y in enumerate(outputs) if y is not None] == [108]
    assert_close(outputs[108], answer(x[12:109:2]))


def test_two_instances_share_their_weights(tmp_path):
    def instances(count):
        names = [f"y{i}" for i in range(count)]
        calls = "".join(f"{y} = m(x * {i + 2}.0);" for i, y in enumerate(names))
        return program(
            tmp_path, LSTM, "", f"node f(x: float^40^49) returns ({', '.join(names)}: float^4) let {calls} tel"
        )

    one, two, x = instances(1), instances(2), frames(49)
    assert two.manifest["weight_bytes"] == one.manifest["weight_bytes"]
    for i, y in enumerate(two.load().step(x)):
        assert_close(y, answer(x * (i + 2)))


def test_a_program_quantizes_with_the_scales_of_the_ports(tmp_path):
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    file = "keras3_tcn_causal_int8.tflite"
    nodes = """
    node main(x: float^16) returns (y: float^4)
    let y = float(int(m(int8(round(x / m_input0_scale) + float(m_input0_zero_point)))) - m_output0_zero_point)
      * m_output0_scale;
    tel
    """
    model, x = program(tmp_path, file, "with streaming", nodes).load(), frames(32)[:, :16]
    source = Interpreter(str(DATA / file), experimental_op_resolver_type=OpResolverType.BUILTIN_REF)
    source.allocate_tensors()
    (given,), (result,) = source.get_input_details(), source.get_output_details()
    scale, zero_point = given["quantization"]
    source.set_tensor(given["index"], np.clip(np.round(x / scale) + zero_point, -128, 127).astype(np.int8)[None])
    source.invoke()
    scale, zero_point = result["quantization"]
    expected = (source.get_tensor(result["index"])[0].astype(np.float32) - zero_point) * scale
    assert_close(np.stack([model.step(frame)[0] for frame in x]), expected)


def looking_ahead(folder):
    """Two padded convolutions and a mean over time: the last step of each window runs several ticks."""
    model = onnx.parser.parse_model(
        """
        <ir_version: 8, opset_import: ["" : 17]>
        g (float[1, 40, 16] x) => (float[1, 37, 1] y) {
            a = Conv <pads = [2, 2]> (x, v)
            b = Relu (a)
            c = Conv <pads = [1, 1]> (b, w)
            d = Relu (c)
            y = GlobalAveragePool (d)
        }
        """
    )
    for name, shape in {"v": (37, 40, 5), "w": (37, 37, 3)}.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.resize(frames(99), shape), name))
    onnx.save(model, folder / "ahead.onnx")
    return folder / "ahead.onnx"


@pytest.mark.parametrize("file", [LSTM, "keras3_tcn_causal_int8.tflite", None])
@needs_board("cortex-m4")
def test_a_model_in_a_node_runs_within_three_percent_of_the_model_alone(file, tmp_path):
    path = DATA / file if file else looking_ahead(tmp_path)
    graph = Importer(Options())("m", path, {"streaming": True}, path.parent).graph
    names = [f"y{i}" for i in range(len(graph.results))]
    outputs = "; ".join(f"{name}: {spelled(y.type)}" for name, y in zip(names, graph.results, strict=True))
    nodes = f"node f(x: {spelled(graph.arguments[0].type)}) returns ({outputs}) let ({', '.join(names)}) = m(x); tel"
    wrapped = program(tmp_path, path, "with streaming", nodes, target="cortex-m4", emit="obj")
    alone = converter.convert(path, streaming=True, target="cortex-m4", emit="obj")
    assert alone.compiled.machine.pacing.drains == (file is None)
    assert wrapped.manifest["macs_per_step"] == alone.manifest["macs_per_step"]
    assert instructions(wrapped, 49) <= 1.03 * instructions(alone, 49)


@needs_board("cortex-m4")
def test_a_sleeping_model_costs_next_to_nothing(tmp_path):
    (runner,) = emulated_runners(program(tmp_path, LSTM, "with streaming", GATED, target="cortex-m4", emit="obj"))
    asleep, awake = (runner.measure([[x, np.array(on), np.array(False)] for x in frames(4)]) for on in (False, True))
    assert asleep.worst_instructions < 100 < awake.mean_instructions / 20


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ("with streming", "no option of an import"),
        ("with hop = 2", "no meaning without streaming"),
        ("with streaming, hop = 0", "hop cannot be 0"),
        ("with streaming, hop = 2, continuous", "Choose one"),
        ("with allow_code", "no option of an import"),
        ("with streaming, fix = {nothing: 1}", "nothing"),
    ],
)
def test_a_wrong_option_is_refused_at_the_import(options, problem, tmp_path):
    with pytest.raises(Refusal, match=rf"p\.lus:1:8: .*{problem}"):
        program(tmp_path, LSTM, options, GATED)


def wrapped_digits(folder, options, **keywords):
    path = Path(__file__).parents[2] / "models/spoken_digits/spoken_digits.onnx"
    nodes = "node main(x: float^40^49) returns (y: float^10) let y = m(x); tel"
    return path, program(folder, path, options, nodes, **keywords)


def test_an_import_stores_float16_weights_as_the_model_alone_does(tmp_path):
    path, narrow = wrapped_digits(tmp_path, 'with weights = "float16"')
    alone, wide = (converter.convert(path, target="generic", weights=kind) for kind in ("float16", "float32"))
    assert narrow.manifest["weight_bytes"] == alone.manifest["weight_bytes"] < 0.7 * wide.manifest["weight_bytes"]
    session, x = onnxruntime.InferenceSession(path), frames(49)
    (expected,) = session.run(None, {session.get_inputs()[0].name: x[None]})
    np.testing.assert_allclose(narrow.load().step(x)[0], expected[0], atol=1e-2 * np.abs(expected).max())


def test_an_import_goes_through_the_named_passes(tmp_path):
    names = []
    options = 'with streaming, weights = "int8"'
    program(tmp_path, LSTM, options, GATED, dump_ir=lambda name, text: names.append(name), verify_ir=True)
    of_model = [
        f"{name} of {LSTM}" for name in ("import", "roll", "recur", "optimize", "narrow", "stream", "rings", "prune")
    ]
    assert names == [*of_model, "import", "schedule", "lower"]
