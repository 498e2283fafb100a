"""Models that call the user's functions."""

import numpy as np
import pytest

import converter
import frontends
from converter.execution.runners import runners_for
from midlevel_tosa import interpreter, regions
from midlevel_tosa.builder import Builder
from midlevel_tosa.ir import F32, I32, TensorType
from midlevel_tosa.model import Model, Port
from midlevel_tosa.ops import custom
from tests.converter.random_models import needs_board

TARGETS = ["host", pytest.param("cortex-m4", marks=needs_board("cortex-m4"))]
# The C library has a `step` too.
SOURCE = """
void step(const float *x, float *y, int32_t *size, const uint8_t *attributes, int32_t bytes) {
    for (int i = 0; i < 6; i++) y[i] = x[i] * attributes[1] + i;
    *size = bytes;
}
void tally(int32_t *calls) {
    static int32_t count;
    *calls = ++count;
}
"""
X = np.float32([[1, 2, 3], [4, 5, 6]])


def step(x, attributes):
    return x * attributes[1] + np.arange(6).reshape(3, 2), len(attributes)


def call(b, name, operands, *types, **attrs):
    return b.build("custom", operands, {"function": name, "types": types, **attrs})


def model(name="step"):
    """The function reads a transposed view, and its result lies in the middle of another."""
    b = Builder()
    x = b.transpose(b.argument(TensorType(F32, (2, 3))), (1, 0))
    y, size = call(b, name, [x], x.type, TensorType(I32, ()), attributes=b"\x00\x07\x01")
    return Model(b.finish([b.concat([x, y, x], 1), size]), [Port("x")], [Port("y"), Port("size")])


def assert_right(outputs):
    np.testing.assert_array_equal(outputs[0], np.hstack([X.T, X.T * 7 + np.arange(6).reshape(3, 2), X.T]))
    assert outputs[1] == 3


@pytest.fixture
def convert(monkeypatch):
    monkeypatch.setattr(frontends, "load", lambda source, options: source)
    return converter.convert


@pytest.fixture
def c_file(tmp_path):
    (tmp_path / "user.c").write_text(SOURCE)
    return tmp_path / "user.c"


@pytest.mark.parametrize("target", TARGETS)
def test_a_c_file_serves_both_back_ends(convert, c_file, target):
    for runner in runners_for(convert(model(), emit=["c", "obj"], target=target, link=c_file)):
        assert_right(runner.run([[[X]]])[0][0])


def test_a_python_function_serves_both_back_ends(convert):
    for runner in runners_for(convert(model(), emit=["c", "obj"], link={"step": step})):
        assert_right(runner.run([[[X]]])[0][0])


def test_the_interpreter_takes_either(convert, c_file):
    for functions in ({"step": step}, convert(model(), link=c_file).linked().functions):
        with custom.defined(functions):
            assert_right(interpreter.run(model().graph, [X]))
    with pytest.raises(converter.Refusal, match="step is not defined"):
        interpreter.run(model().graph, [X])


@pytest.mark.parametrize("target", TARGETS)
def test_check_compares_with_the_interpreter(convert, c_file, target):
    assert converter.check(convert(model(), link=c_file, target=target)).passed


def test_the_header_and_the_manifest_declare_it(convert):
    conversion = convert(model())
    (function,) = conversion.manifest["functions"]
    assert function["inputs"] == [{"dtype": "float32", "shape": [3, 2]}]
    assert function["prototype"].startswith("void step(const float *input0, float *output0, int32_t *output1, const")
    assert function["prototype"] in conversion.files()["model.h"].decode()


def test_calls_are_neither_merged_nor_taken_out_of_their_branch(convert, c_file):
    b, count = Builder(), TensorType(I32, ())
    wanted = b.argument(TensorType(np.dtype(bool), ()))

    def twice(inner):
        return [inner.add(*call(inner, "tally", [], count), *call(inner, "tally", [], count))]

    graph = b.finish(regions.cond_if(b, wanted, twice, lambda inner: [inner.zeros(count)]))
    loaded = convert(Model(graph, [Port("wanted")], [Port("sum")]), link=c_file).load()
    assert [loaded.step(np.array(on))[0] for on in (True, False, False, True)] == [1 + 2, 0, 0, 3 + 4]


@pytest.mark.parametrize("target", TARGETS)
def test_a_missing_or_wrong_definition_is_refused(convert, c_file, target):
    for link in ((), c_file):
        with pytest.raises(converter.Refusal, match=r"function blend, which is not defined.*--link"):
            runners_for(convert(model("blend"), emit="obj", target=target, link=link))
    c_file.write_text("void step(float x) {}")
    with pytest.raises(converter.Refusal, match=r"(?s)cannot build the files of --link.*conflicting types"):
        runners_for(convert(model(), target=target, link=c_file))


def test_mistakes(convert):
    with pytest.raises(converter.Refusal, match="another meaning"):
        convert(model("model_step"))
    with pytest.raises(converter.UsageError, match="no C file"):
        convert(model(), link="missing.c")
    with pytest.raises(ValueError, match="step gave the shapes"):
        convert(model(), link={"step": lambda x, attributes: x}).load().step(X)
