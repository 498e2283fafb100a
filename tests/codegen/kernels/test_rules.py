"""The registry of rules is all that the planner knows of an operator."""

from dataclasses import replace

import numpy as np
import pytest

from codegen.kernels.rules import RULES, PointwiseRule, ViewRule, rule_for
from midlevel_tosa.errors import Refusal
from midlevel_tosa.ir import Operation
from midlevel_tosa.ops.definition import DEFINITIONS
from midlevel_tosa.ops.traits import Trait
from tests.codegen.support import Case

PLANNED = {"const", "concat", "scan", "cond_if", "while_loop"}
FOLDED = {"iota"}  # once its length is fixed
GRAPH_OPERATORS = [name for name in DEFINITIONS if "." not in name and name not in PLANNED | FOLDED]


@pytest.mark.parametrize("name", GRAPH_OPERATORS)
def test_every_operator_can_be_compiled_and_its_rules_agree_with_its_traits(name):
    op, found = Operation(name, [], {}), DEFINITIONS[name]
    assert RULES.of(name) or found.expansion
    assert found.expansion or (Trait.POINTWISE in found.traits) == bool(rule_for(op, PointwiseRule))
    assert Trait.VIEW not in found.traits or rule_for(op, ViewRule)


@pytest.fixture
def define(monkeypatch):
    def define(name, like, function, expansion):
        new = replace(DEFINITIONS[like], name=name, evaluate=lambda op, x: function(x), expansion=expansion)
        monkeypatch.setitem(DEFINITIONS, name, new)

    return define


def test_an_operator_with_only_an_expansion_is_compiled_through_it(define):
    """The expansion's own operators may need expanding, or rewriting."""
    define("cube", "tanh", lambda x: x**3, lambda b, op, x: b.pointwise("pow", x, 3))
    define("odd", "tanh", lambda x: x + x**3, lambda b, op, x: b.add(x, b.op("cube", x)))
    define("at_least_9", "bitwise_not", lambda x: np.maximum(x, 9), lambda b, op, x: b.pointwise("maximum", x, 9))
    c = Case()
    c.check([c.b.op("odd", c.input((3, 7))), c.b.op("at_least_9", c.input(20, "uint32"))], ("host", "llvm"))


def test_an_operator_with_neither_is_refused_by_name(define):
    define("unheard_of", "tanh", np.sinh, None)
    c = Case()
    with pytest.raises(Refusal, match="no code can be generated for unheard_of"):
        c.check([c.b.op("unheard_of", c.b.op("exp", c.input(5)))], ("host", "llvm"))
