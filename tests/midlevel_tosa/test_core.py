"""The builder, the verifier and the printer."""

import numpy as np
import pytest

from midlevel_tosa import interpreter, regions
from midlevel_tosa.builder import Builder
from midlevel_tosa.dims import T
from midlevel_tosa.errors import Location, Refusal
from midlevel_tosa.ir import BOOL, F32, I32, I64, TensorType, Value
from midlevel_tosa.printer import to_text
from midlevel_tosa.verifier import VerificationError, verify


def start(*shape):
    b = Builder()
    return b, b.argument(TensorType(F32, shape), "x")


def test_constants_fold_unless_they_would_grow():
    b = Builder()
    assert b.mul(b.add(b.const([1, 2], I32), 3), 2).constant.tolist() == [8, 10]
    assert b.broadcast(b.const(1, F32), (100, 100)).constant is None


def test_twins_merge_but_signed_zeros_stay_apart():
    b, x = start(3)
    assert b.op("exp", x) is b.op("exp", x)
    assert b.op("clamp", x, min=0.0, max=1.0) is not b.op("clamp", x, min=-0.0, max=1.0)


def test_identities_vanish():
    b, x = start(2, 3, 5)
    assert b.transpose(b.transpose(x, (1, 2, 0)), (2, 0, 1)) is x
    assert b.reshape(b.reshape(x, (-1,)), x.shape) is x
    assert b.mul(b.add(x, 0), 1) is x
    assert b.slice(b.concat([b.op("exp", x), x], 1), 1, 3, 3) is x
    assert b.sub(0, x) is not x


def test_slices_of_slices_are_one():
    b, x = start(23)
    graph = b.finish([b.slice(b.slice(x, 0, 1, 11, 2), 0, 2, 3, 3)])
    data = np.arange(23, dtype=F32)
    assert len(graph.ops) == 1
    np.testing.assert_array_equal(interpreter.run(graph, [data])[0], data[1::2][2::3])


def test_shape_arithmetic_treats_negative_numbers_as_run_time_does():
    b = Builder()
    shape = b.const(np.array([-7, -T, T], object), I64)
    assert b.pointwise("intdiv", shape, 2).constant.tolist() == [-3, -(T // 2), T // 2]
    assert b.pointwise("rem", shape, 2).constant.tolist() == [-1, -(T % 2), T % 2]
    assert b.cast(shape, BOOL).constant.all()


def test_a_type_error_names_its_layer():
    b, x = start(3)
    with pytest.raises(Refusal, match=r"layer 'sum' \(Add\).*do not broadcast"), b.at(Location("sum", "Add")):
        b.add(x, np.ones(2))


DAMAGE = {
    "before its definition": lambda graph: graph.ops.reverse(),
    "does not own": lambda graph: graph.ops.append(graph.ops[-1]),
    "its rule says": lambda graph: setattr(graph.results[0], "type", TensorType(F32, (4,))),
    "cannot take": lambda graph: setattr(graph.arguments[0], "type", TensorType(I32, (3,))),
    "are not defined": lambda graph: graph.results.append(Value(TensorType(F32, ()))),
}


@pytest.mark.parametrize("message", DAMAGE)
def test_the_verifier_finds(message):
    b, x = start(3)
    graph = b.finish([b.op("tanh", b.op("exp", x))])
    verify(graph)
    DAMAGE[message](graph)
    with pytest.raises(VerificationError, match=message):
        verify(graph)


def test_regions_are_isolated():
    b, x = start(3)
    graph = b.finish(regions.scan(b, [x], [], lambda inner, carried: [inner.add(carried[0], x)], 4))
    verify(graph)
    graph.ops[-1].regions[0].ops[0].operands[1] = x
    with pytest.raises(VerificationError, match="before its definition"):
        verify(graph)


def test_the_printer_shows_types_and_attributes_and_elides_weights():
    b, x = start(T, 9)
    y = b.op("linear", x, b.const(np.arange(18).reshape(2, 9), F32), b.const([1, 2], F32))
    assert to_text(b.finish([b.op("reduce_sum", y, axis=1)])).splitlines() == [
        "func @main(%x: tensor<Tx9xf32>) -> (tensor<Tx1xf32>) {",
        "  %1 = tosa.const {value = dense<...>} : tensor<2x9xf32>",
        "  %2 = tosa.const {value = dense<[1.0, 2.0]>} : tensor<2xf32>",
        "  %3 = ext.linear %x, %1, %2 : tensor<Tx2xf32>",
        "  %4 = tosa.reduce_sum %3 {axis = 1} : tensor<Tx1xf32>",
        "  return %4",
        "}",
    ]
