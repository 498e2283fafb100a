"""WHILE, IF and resource variables."""

from frontends import loops
from frontends.tflite.files import DAMAGED
from frontends.tflite.node import State, TfliteNode, lowering
from frontends.tflite.variables import resource_name
from midlevel_tosa import regions
from midlevel_tosa.builder import Builder
from midlevel_tosa.errors import Refusal, require
from midlevel_tosa.ir import BOOL, F32, Value


@lowering("WHILE", any_type=True)
def _while(b: Builder, node: TfliteNode) -> list[Value | None]:
    """The variables are more carried values. Those that the body leaves alone drop out of the loop again."""
    state, call, count = node.context.state, node.context.call, len(node.inputs)
    condition, step = node.get("cond_subgraph_index"), node.get("body_subgraph_index")

    def test(inner: Builder, carried: list[Value]) -> Value:
        local: State = dict(zip(state, carried[count:], strict=True))
        results = call(inner, condition, carried[:count], local)
        require(len(results) == 1 and list(local.values()) == carried[count:], "its condition does more than test")
        return results[0]

    def body(inner: Builder, carried: list[Value]) -> list[Value]:
        local: State = dict(zip(state, carried[count:], strict=True))
        results = call(inner, step, carried[:count], local)
        require(len(results) == count, f"its body gives {len(results)} values, not {count}")
        return [*results, *local.values()]

    needed = {i for i, used in enumerate(node.used) if used} | set(range(count, count + len(state)))
    results = loops.loop(b, [*node.operands, *state.values()], test, body, needed)
    state.update({key: value for key, value in zip(state, results[count:], strict=True) if value})
    return results[:count]


@lowering("IF", any_type=True)
def _if(b: Builder, node: TfliteNode) -> list[Value]:
    state, count = node.context.state, len(node.used)
    indices = node.get("then_subgraph_index"), node.get("else_subgraph_index")
    require(node[0].dtype == BOOL, "its condition is a boolean")

    def run(inner: Builder, index: int) -> tuple[list[Value], State]:
        local = dict(state)
        results = node.context.call(inner, index, node.operands[1:], local)
        require(len(results) == count, f"a branch gives {len(results)} values, not {count}")
        return results, local

    def branch(inner: Builder, index: int) -> list[Value]:
        results, local = run(inner, index)
        return [*results, *(local[key] for key in changed)]

    possible = indices if node[0].constant is None else [indices[not node.scalar(0, "the condition")]]
    outcomes = [run(b.nested(), index)[1] for index in possible] if state else []
    changed = [key for key in state if any(local[key] is not state[key] for local in outcomes)]
    results = regions.cond_if(b, node[0], lambda x: branch(x, indices[0]), lambda x: branch(x, indices[1]))
    state.update(zip(changed, results[count:], strict=True))
    return results[:count]


@lowering("CALL_ONCE")
def _call_once(b: Builder, node: TfliteNode) -> list[Value]:
    node.without_effect("init_subgraph_index")  # it has given the variables their initial values already
    return []


@lowering("VAR_HANDLE")
def _handle(b: Builder, node: TfliteNode) -> Value:
    """A handle is the resource's number. As a float it passes through loops without being taken for a counter."""
    name = resource_name(node.get("container", None), node.get("shared_name", None))
    return b.const(node.context.resources.index(name), F32)


def _resource(node: TfliteNode) -> str:
    require(node.input(0).kind == "resource", "its first input is a resource")
    name = node.context.resources[int(node.scalar(0, "which variable is meant"))]
    if name not in node.context.state:
        raise Refusal(f"the variable {name!r} has no initial value", DAMAGED)
    return name


@lowering("READ_VARIABLE", any_type=True)
def _read(b: Builder, node: TfliteNode) -> Value:
    return node.context.state[_resource(node)]


@lowering("ASSIGN_VARIABLE", any_type=True)
def _assign(b: Builder, node: TfliteNode) -> list[Value]:
    name, state = _resource(node), node.context.state
    if node[1].type != state[name].type:
        problem = f"the variable {name!r} changes from {state[name].type} to {node[1].type}"
        raise Refusal(problem, "Keep its shape fixed, and give the inputs the shapes that they were exported with.")
    state[name] = node[1]
    return []
