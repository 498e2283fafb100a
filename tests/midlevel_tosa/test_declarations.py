"""Operators' declared attributes and traits."""

import numpy as np
import pytest

from midlevel_tosa.builder import Builder
from midlevel_tosa.interpreter import run
from midlevel_tosa.ir import F32, TensorType
from midlevel_tosa.ops import Rules, Trait
from midlevel_tosa.ops.attributes import WrongAttribute
from midlevel_tosa.ops.definition import DEFINITIONS
from midlevel_tosa.verifier import VerificationError, verify


def convolution(b, **attrs):
    x = b.argument(TensorType(F32, (1, 5, 5, 3)))
    return b.op("conv2d", x, b.const(np.ones((2, 3, 3, 3), F32)), b.const(np.ones(2, F32)), **attrs)


def test_a_misspelt_attribute_fails_when_the_operation_is_built():
    assert convolution(Builder(), stride=(2, 2)).shape == (1, 2, 2, 2)
    with pytest.raises(WrongAttribute, match="conv2d has no attribute strides, only pad, stride"):
        convolution(Builder(), strides=(2, 2))


def test_a_missing_attribute_fails_even_if_the_type_rule_does_not_read_it():
    b = Builder()
    with pytest.raises(WrongAttribute, match="the attribute max is missing in clamp"):
        b.op("clamp", b.argument(TensorType(F32, (3,))), min=0.0)


def test_an_attribute_of_the_wrong_kind_fails():
    with pytest.raises(WrongAttribute, match="stride of conv2d is tuple, not int"):
        convolution(Builder(), stride=2)


def test_the_verifier_finds_an_attribute_that_a_pass_added():
    b = Builder()
    graph = b.finish([convolution(b)])
    graph.ops[-1].attrs["strides"] = (2, 2)
    with pytest.raises(VerificationError, match="no attribute strides"):
        verify(graph)


def test_rules_serve_names_and_traits_in_the_order_of_their_registration():
    rules = Rules()
    rules.register("max_pool2d")("pooling")
    assert rules.of("conv2d") == ()
    rules.register(Trait.SLIDING)("window")
    assert (rules.of("max_pool2d"), rules.of("conv2d"), rules.of("add")) == (("pooling", "window"), ("window",), ())
    with pytest.raises(LookupError, match="no operator maxpool"):
        rules.register("maxpool")


@pytest.mark.parametrize(("name", "reference"), [("trunc", np.trunc), ("round", np.rint)])
def test_an_expansion_computes_what_its_operator_does(name, reference):
    data = np.array([-2.5, -1.5, -0.75, -0.5, 0, 0.25, 0.5, 1.5, 2.5, 3.75, 1e9], F32)
    b = Builder()
    x = b.argument(TensorType(F32, data.shape))
    graph = b.finish([DEFINITIONS[name].expansion(b, b.op(name, x).op, x)])
    assert name not in {op.name for op in graph.ops}
    np.testing.assert_array_equal(run(graph, [data])[0], reference(data))
