"""The one registry of how operators are compiled. The planner asks it, and knows no operator that computes.

An operator has rules of these kinds, which are registered beside their code:

| Decorator | The operator | For example |
|---|---|---|
| `rewrite` | is replaced by others before planning, always or in some cases | `softmax`, `pow` to a small power |
| `view` | needs no code, as its result is its operand's memory with other strides | `transpose` |
| `pointwise` | is an expression on registers, and fuses with its neighbours | `tanh` |
| `kernel` | has loops of its own | `conv2d` |

One with no rule at all is compiled through its `OpDef.expansion`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

from codegen.kernels.kernel import Kernel
from codegen.loops.expr import Expr
from codegen.targets.description import Target
from codegen.tasks.tree import Item, Task
from codegen.tasks.views import View
from midlevel_tosa.builder import Builder
from midlevel_tosa.ir import Array, Operation, Value
from midlevel_tosa.ops import Rules


@dataclass(frozen=True)
class RewriteRule:
    apply: Callable[[Builder, Operation, list[Value]], Value | None]
    """Gets an operation and its new operands. Gives its replacement, or None to keep it. What it builds is not
    rewritten again."""


@dataclass(frozen=True)
class ViewRule:
    show: Callable[[Operation, list[View], list[Item]], View]
    """Gets the operands' views, and the block, to which it may add what must happen first."""
    applies: Callable[[Operation], bool] = lambda op: True


@dataclass(frozen=True)
class PointwiseRule:
    compute: Callable[..., Expr] | None
    """Takes the kernel, the operation, and a variable or a constant for each operand. None for the few that need
    tables or their neighbours, which `Chain` writes itself."""
    rounds: bool = True
    """Whether a float result is rounded, in a way that -ffast-math must not merge with the next operation."""
    is_scalar_only: Callable[[Operation], bool] = lambda op: False


@dataclass(frozen=True)
class KernelRule:
    write: Callable[[Kernel, Task], Callable[[], None] | None]
    """One that is slow to write may stop once it has looked at the weights, and give the function that writes the
    rest. That is skipped if the task `repeats` an earlier one."""
    fuses: bool = True
    """Whether it hands each result to a `Chain`, so that pointwise operations can follow in registers."""
    reads_rings: bool = False
    """Whether its first operand may be a ring buffer along the rows or the columns of an image."""
    parts: int = 0
    """Its first operand may be a concatenation of up to this many, along the last axis, that is never joined."""
    prepare: Callable[[Target, Builder, Operation, list[Value]], Value] | None = None
    """Where the policy spends memory: the same operation, on a copy of its input that is faster to read."""
    first_read: Callable[[Task, View, Array], Array] | None = None
    """For some rows of the result: the element of the dense first operand before which each reads none. With it, the
    result may overwrite that operand."""
    most_touched: Callable[[Task], int] | None = None
    """For the profile, if it touches only a part of a large argument: how many elements."""
    label: str = ""
    """For the name of the generated function, if not the operator's."""


Rule: TypeAlias = RewriteRule | ViewRule | PointwiseRule | KernelRule
RULES = Rules[Rule]()
_Rule = TypeVar("_Rule", bound=Rule)
_Function = TypeVar("_Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class _Decorator:
    kind: Callable[..., Rule]

    def __call__(self, *keys: str, **fields: Any) -> Callable[[_Function], _Function]:
        """`keys` are operators' names or traits. The function is the rule's first field, and `fields` are the rest."""

        def register(function: _Function) -> _Function:
            RULES.register(*keys)(self.kind(function, **fields))
            return function

        return register


rewrite, view, pointwise, kernel = map(_Decorator, (RewriteRule, ViewRule, PointwiseRule, KernelRule))


def rule_for(op: Operation | None, kind: type[_Rule]) -> _Rule | None:
    """The first of this kind. None, which stands for a graph's argument or result, has none."""
    return next((rule for rule in RULES.of(op) if isinstance(rule, kind)), None) if op else None


def view_rule(op: Operation) -> ViewRule | None:
    """None if this operation needs code."""
    rule = rule_for(op, ViewRule)
    return rule if rule and rule.applies(op) else None
