"""Branches, loops, variables and calls of the user's own functions."""

from frontends import loops
from frontends.tosa.node import TosaNode, lowering, valid
from midlevel_tosa import regions
from midlevel_tosa.builder import Builder
from midlevel_tosa.errors import Refusal
from midlevel_tosa.ir import BOOL, TensorType, Value, types_of
from midlevel_tosa.standard.module import STORAGE, Block
from midlevel_tosa.standard.reading import FREE


def _written(node: TosaNode, blocks: list[Block]) -> list[str]:
    names = {op.attrs["name"] for block in blocks for op in block.walk() if op.name == "variable_write"}
    return [name for name in node.state if name in names]


def _condition(values: list[Value]) -> Value:
    single = len(values) == 1 and values[0].dtype == BOOL and all(dim == 1 for dim in values[0].shape)
    valid(single, "its condition is not a single boolean")
    return values[0]


@lowering("cond_if")
def _if(b: Builder, node: TosaNode) -> list[Value]:
    condition, written = _condition(node.operands[:1]), _written(node, node.op.regions)

    def branch(inner: Builder, index: int) -> list[Value]:
        local = dict(node.state)
        return node.call(inner, node.op.regions[index], node.operands[1:], local) + [local[key] for key in written]

    results = regions.cond_if(b, condition, lambda inner: branch(inner, 0), lambda inner: branch(inner, 1))
    if condition.constant is not None:  # the branch that is dropped must be valid too
        other = branch(b.nested(), int(condition.constant.item()))
        valid(types_of(other) == types_of(results), "its branches give different shapes or types")
    count = len(results) - len(written)
    node.state.update(zip(written, results[count:], strict=True))
    return results[:count]


@lowering("while_loop")
def _while(b: Builder, node: TosaNode) -> list[Value]:
    """The variables that the body writes are more carried values."""
    (condition, step), count = node.op.regions, len(node.operands)
    if _written(node, [condition]):
        raise Refusal("the loop's condition writes a variable", "Move the write into the loop's body.")
    written = _written(node, [step])

    def run(inner: Builder, block: Block, carried: list[Value]) -> tuple[list[Value], list[Value]]:
        local = node.state | dict(zip(written, carried[count:], strict=True))
        return node.call(inner, block, carried[:count], local), [local[key] for key in written]

    def body(inner: Builder, carried: list[Value]) -> list[Value]:
        results, variables = run(inner, step, carried)
        valid(len(results) == count, f"its body gives {len(results)} values, not {count}")
        return results + variables

    initial = [*node.operands, *(node.state[key] for key in written)]
    found = loops.loop(b, initial, lambda inner, carried: _condition(run(inner, condition, carried)[0]), body)
    results = [value for value in found if value]
    node.state.update(zip(written, results[count:], strict=True))
    return results[:count]


@lowering("variable_read")
def _read(b: Builder, node: TosaNode) -> Value:
    name = node.attrs["name"]
    valid(name in node.state, f"the variable {name!r} is not declared")
    return node.state[name]


@lowering("variable_write")
def _write(b: Builder, node: TosaNode) -> list[Value]:
    name = node.attrs["name"]
    valid(name in node.state, f"the variable {name!r} is not declared")
    valid(node[0].type == node.state[name].type, f"{name!r} holds {node.state[name].type}, not {node[0].type}")
    node.state[name] = node[0]
    return []


@lowering("custom")
def _custom(b: Builder, node: TosaNode) -> list[Value]:
    attrs = node.attrs
    valid(all(FREE not in x.shape for x in node.op.outputs), "a result has no fixed shape")
    types = tuple(TensorType(STORAGE[x.element], x.shape) for x in node.op.outputs)
    named = {"function": attrs["operator_name"], "domain": attrs["domain_name"]}
    return b.build("custom", node.operands, named | {"types": types, "attributes": attrs["implementation_attrs"]})
