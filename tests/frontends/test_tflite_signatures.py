"""Which signature of a .tflite file is converted, what it calls its ports, and what it shares with the others."""

from pathlib import Path

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter

import converter
from converter.validation.references import reference_for, tap_name
from midlevel_tosa.errors import Refusal
from tests.frontends.onnx_support import floats
from tests.frontends.tflite_support import Net, Options, assert_same, checked, interpret, load

TWO = Path(__file__).parents[1] / "data/two_signatures.tflite"


def assert_runs_as(content, name, model, calls):
    """LiteRT's signature runner knows the ports by the signature's names alone."""
    runner = Interpreter(model_content=content).get_signature_runner(name)
    results = [runner(**{x.signature_name: y for x, y in zip(model.inputs, feeds, strict=True)}) for feeds in calls]
    assert_same(interpret(model, calls), [[result[x.signature_name] for x in model.outputs] for result in results])


def test_ports_keep_their_order_and_gain_the_signatures_names():
    net = Net()
    x, y = net.input(floats(3)), net.input(floats(3, seed=1))
    difference, squashed = net.op("SUB", x, y, options=Options("Sub")), net.op("TANH", y)
    net.output(difference, squashed, difference)
    net.sign("serving_default", {"a": y, "b": x}, {"c": squashed, "d": difference, "e": difference})
    model = load(net)
    assert [port.names for port in model.inputs] == [("t0", "b"), ("t1", "a")]
    assert [port.names for port in model.outputs] == [("t2", "d"), ("t3", "c"), ("t2_", "e")]
    assert model.notes == model.warnings == []
    assert_runs_as(net.content(), "serving_default", model, [net.feeds])


@pytest.mark.parametrize(("name", "size"), [("encode", 16), ("decode", 4)])
def test_a_signature_is_chosen_by_name(name, size):
    model = load(TWO, signature=name)
    assert model.notes == model.warnings == []
    assert_runs_as(TWO.read_bytes(), name, model, [[floats(1, size)]])


def functions(*names):
    first = Net()
    for i, name in enumerate(names):
        net = Net(first) if i else first
        x = net.input(floats(3))
        net.output(y := net.op("MUL", x, np.float32(i + 2), options=Options("Mul")))
        net.sign(name, {"x": x}, {"y": y})
    return first


def test_the_default_is_serving_default_wherever_it_stands():
    net = functions("train", "serving_default")
    model = load(net)
    assert_runs_as(net.content(), "serving_default", model, [net.feeds])
    assert not model.warnings
    assert model.notes == [
        "The signature 'serving_default' is converted. The file also has 'train'; choose with --signature."
    ]


def test_taking_the_first_of_several_is_a_guess():
    (warning,) = load(TWO).warnings
    assert "the first, 'decode'" in warning and "also has 'encode'" in warning
    assert not load(functions("only")).warnings


def test_an_unknown_signature_is_refused_with_the_list():
    with pytest.raises(Refusal, match=r"no signature named 'encoder'.*'decode', 'encode'"):
        load(TWO, signature="encoder")
    net = functions("f")
    net.model.signatureDefs = None
    with pytest.raises(Refusal, match="has no signatures, so leave out --signature"):
        load(net, signature="f")
    assert len(load(net).outputs) == 1


def with_shared_variable():
    """`set` writes the variable, `get` reads it, and `add` does both. Each first runs the initialiser."""

    def handle(net):
        return net.op(
            "VAR_HANDLE", out=net.tensor(dtype="resource"), options=Options("VarHandle", shared_name="v", container="")
        )

    first = Net()
    setup = Net(first)
    setup.op("ASSIGN_VARIABLE", handle(setup), floats(3, seed=5), out=[])
    for name in ("set", "get", "add"):
        net = first if name == "set" else Net(first)
        x = net.input(floats(3))
        net.op("CALL_ONCE", out=[], options=Options("CallOnce", init_subgraph_index=setup.index))
        v, y = handle(net), x
        if name != "set":
            net.output(y := net.op("ADD", x, net.op("READ_VARIABLE", v, out=net.like(x)), options=Options("Add")))
        if name != "get":
            net.op("ASSIGN_VARIABLE", v, y, out=[])
        net.sign(name, {"x": x}, {} if name == "set" else {"y": y})
    return first


def test_a_variable_that_only_others_write_is_a_constant_with_a_warning():
    net = with_shared_variable()
    model = load(net, signature="get")
    assert not model.variables
    assert [text.partition(". In")[0] for text in model.warnings] == [
        f"The signature {other!r} writes variables that 'get' only reads: 'v'" for other in ("set", "add")
    ]
    assert_runs_as(net.content(), "get", model, [[floats(3)], [floats(3, seed=1)]])


def test_state_that_others_write_too_is_noted():
    net = with_shared_variable()
    model = load(net, signature="add")
    assert not model.warnings
    assert [text.partition(". In")[0] for text in model.notes] == ["The signature 'set' also writes the state 'v'"]
    assert_runs_as(net.content(), "add", model, [[floats(3, seed=seed)] for seed in range(3)])


def test_a_signature_without_outputs_is_refused_with_those_that_have_some():
    with pytest.raises(Refusal, match=r"'set' has no outputs.*--signature 'get' or 'add'"):
        load(with_shared_variable())


@pytest.mark.parametrize("fastest", [False, True])
def test_the_references_run_the_chosen_signature(fastest):
    conversion, x = converter.convert(TWO, signature="encode", emit="llvm"), floats(1, 16)
    model = conversion.compiled.model
    key = load(TWO, signature="encode").layers[0].key
    given = reference_for(conversion, fastest=fastest, taps=[key]).call({model.inputs[0].name: x})
    expected = Interpreter(str(TWO)).get_signature_runner("encode")(frame=x)["output_0"]
    assert_same([[given[model.outputs[0].name], np.tanh(given[tap_name(key)])]], [[expected, expected]])


def test_only_the_chosen_signature_decides_on_the_reference():
    """The first is a float function that no runtime can run, and the second is int8."""
    first = Net()
    first.output(first.op("MyOwn", first.input(floats(3))))
    first.sign("serving_default")
    second = Net(first)
    x = second.input(np.int8([1, -7, 90]), scale=0.1, zero_point=3)
    second.output(second.op("RELU", x, out=second.tensor((3,), np.int8, 0.07, -9)))
    second.sign("integer", {"x": x})
    result = checked(first, signature="integer")
    assert result.passed and result.reference.startswith("tflite-micro")


def test_the_reference_keeps_the_initialiser_of_the_chosen_signature():
    assert checked(with_shared_variable(), signature="add").passed
