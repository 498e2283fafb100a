"""The TOSA of a quantized model validates, and gives our bits: in Arm's reference model, and when converted again."""

import numpy as np
import pytest

import converter
from reactive.machine.interpreter import MachineInterpreter
from tests.converter.export_support import ExportedModel, check_export, reference, validate
from tests.frontends.onnx_support import Input, floats, ints, parse
from tests.frontends.test_onnx_quantized import Net, weights

NUMBERS = {"w": floats(7, 5, 3), "bias": floats(7), "gain": floats(7, seed=2), "eps": np.float32(1e-5)}
NUMBERS |= {"filters": np.abs(floats(7, 7)), "time": np.int64(1), "row": ints(1, -1, 7)}
NUMBERS |= {"square": ints(-1, 7, 1), "flat": ints(-1, 1, 7)}
MODEL = """m (float[1, 5, T] x) => (float[1, T, 7] y, float[1, T, 7] mel, float[1, T, 7] total) {
    c = Conv<pads=[2, 0]>(x, w, bias) pooled = AveragePool<kernel_shape=[2], pads=[1, 0], count_include_pad=1>(c)
    t = Transpose<perm=[0, 2, 1]>(pooled) n = LayerNormalization(t, gain, bias) g = Tanh(n)
    column = Reshape(n, square) line = Reshape(g, flat) scores = MatMul(column, line) shares = Softmax(scores)
    mixed = MatMul(line, shares) y = Reshape(mixed, row)
    s = Mul(t, t) p = Add(s, eps) bands = MatMul(p, filters) mel = Log(bands)
    sums = CumSum(p, time) root = Sqrt(sums) total = Div(t, root)
}"""


@pytest.mark.parametrize(("mode", "integer_ports"), [("int8", True), ("int16x8", False)])
def test_loud_input_too_gives_the_same_bits(mode, integer_ports, tmp_path):
    source = parse(MODEL, 20, **NUMBERS)
    options = {"quantize": mode, "integer_ports": integer_ports, "calibration": floats(1, 5, 300)}
    conversion = converter.convert(source, name="m", streaming=True, emit=["mlir", "tosa"], **options)
    conversion.save(tmp_path)
    validate(tmp_path / "m.mlir")
    again = converter.convert(tmp_path / "m.tosa").load()

    def run(path, feeds, names):
        results = reference(path, feeds, names)  # it fails where TOSA calls a result unpredictable
        for given, expected in zip(again.step(*feeds.values()), results, strict=True):
            np.testing.assert_array_equal(given.ravel(), expected.ravel())
        return results

    exported, ours = ExportedModel(tmp_path, "m", run), MachineInterpreter(conversion.compiled.machine)
    (port,) = conversion.manifest["inputs"]
    for seed, gain in enumerate([0, 1, 10]):
        x = floats(1, 5, 1, seed=seed) * gain
        if integer_ports:
            limits = np.iinfo(port["dtype"])
            x = np.clip(np.rint(x / port["scale"]) + port["zero_point"], limits.min, limits.max).astype(port["dtype"])
        for given, expected in zip(exported.tick([x], True)[0], ours.step([x]), strict=True):
            np.testing.assert_array_equal(given, expected)


def test_a_qdq_model_with_16_bit_zero_points(tmp_path):
    net, middle = Net(), (np.float32(1e-4), np.uint16(21000))
    x = net("QuantizeLinear", Input(floats(1, 3, 11)), *middle)
    for kernel, groups in ((weights(6, 3, 3, skewed=True), 1), (weights(6, 1, 2), 6)):
        x = net("QuantizeLinear", net("Conv", (x, *middle), kernel, pads=[2, 1], group=groups), *middle)
    source, _ = net.model(net("DequantizeLinear", x, *middle))
    assert check_export(converter.convert(source, emit=["mlir", "tosa"]), tmp_path, 1)
