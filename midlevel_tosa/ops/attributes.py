"""Each operator declares its attributes, so that a misspelt or missing one fails when an operation is built."""

from collections.abc import Mapping
from dataclasses import dataclass
from types import UnionType
from typing import Any, TypeAlias

import numpy as np

from midlevel_tosa.ir import Attrs

Kind: TypeAlias = type | UnionType


class WrongAttribute(TypeError):
    """A fault of the code that builds the operation. It is no `Refusal`, so that no pass takes it for the model's."""


@dataclass(frozen=True)
class Attribute:
    kind: Kind
    is_required: bool
    default: Any = None


def required(kind: Kind) -> Attribute:
    return Attribute(kind, True)


def optional(kind: Kind, default: Any) -> Attribute:
    return Attribute(kind, False, default)


def check(operator: str, declared: Mapping[str, Attribute], attrs: Attrs) -> None:
    """`attrs` has exactly the declared keys, each with a value of its kind."""
    for key, item in attrs.items():
        if key not in declared:
            raise WrongAttribute(f"{operator} has no attribute {key}, only {', '.join(declared) or 'operands'}")
        if not isinstance(item, kind := declared[key].kind):
            raise WrongAttribute(f"{key} of {operator} is {getattr(kind, '__name__', kind)}, not {type(item).__name__}")
    if len(attrs) < len(declared):
        raise WrongAttribute(
            f"the attribute {next(key for key in declared if key not in attrs)} is missing in {operator}"
        )


def plain(item: Any) -> Any:
    """Attributes hold Python numbers and tuples, so that they compare and print alike wherever they came from."""
    if isinstance(item, (list, tuple)):
        return tuple([part if type(part) is int else plain(part) for part in item])
    return item.item() if isinstance(item, np.generic) else item
