"""Layout assignment: random graphs of transposes against NumPy, and the strided accesses and copies that are left."""

import numpy as np
import pytest

from codegen import targets
from codegen.drivers.step import Entries
from codegen.policy import Policy
from codegen.tasks.tree import Task, accesses, walk
from midlevel_tosa import regions
from midlevel_tosa.ir import F32, TensorType
from reactive.lus import NodeBuilder, Program
from reactive.machine.lowering import to_machine
from tests.codegen.support import Case, as_machine

AVX2 = targets.resolve("x86-64-v3")


def tasks(machine):
    return [item for item in walk(Entries(machine, "m", AVX2, Policy.of(AVX2)).tick) if isinstance(item, Task)]


def strided(tasks):
    """The elements that pointwise loops and copies access one by one."""
    count = 0
    for task in (task for task in tasks if not task.anchor and task.writes[0][1].size > 1):
        axis = min((stride, axis) for axis, stride in enumerate(task.writes[0][1].strides) if stride)[1]
        count += sum(view.size for view, _ in accesses(task) if abs(view.strides[axis]) > 1)
    return count


def random_layer(case, x, earlier):
    b, rng = case.b, case.rng
    axis, kind = int(rng.integers(3)), rng.integers(9)
    size, turned = x.shape[axis], [y for y in earlier if sorted(y.shape) == sorted(x.shape) and len(set(x.shape)) == 3]
    if kind == 0 and turned:
        y = turned[rng.integers(len(turned))]
        return b.sub(x, b.transpose(y, [y.shape.index(dim) for dim in x.shape]))
    if kind == 1:
        count = x.shape[2]
        return b.op("linear", x, case.const((count, count), low=-0.3, high=0.3), case.const(count))
    if kind == 2:
        return b.sub(x, b.op("reduce_max", x, axis=axis))
    if kind == 3:
        cut = int(rng.integers(1, size))
        return b.concat([b.op("abs", b.slice(x, axis, cut, size - cut)), b.slice(x, axis, 0, cut)], axis)
    if kind == 4:
        return b.add(b.op("reverse", x, axis=axis), b.with_rank(case.const(x.shape[axis:]), 3))
    if kind == 5:
        weights = case.const((3, 2, x.shape[2], 1), low=-0.4, high=0.4)
        image = b.op("depthwise_conv2d", b.unsqueeze(x, 0), weights, case.const(x.shape[2]), pad=(1, 1, 0, 1))
        return b.squeeze(image, 0)
    if kind == 6:

        def step(inner, values):
            total = inner.add(inner.mul(values[0], 0.5), values[1])
            return [total, inner.transpose(total, [1, 0])]

        return b.transpose(regions.scan(b, [case.const(x.shape[1:])], [x], step, x.shape[0], False)[1], [0, 2, 1])
    if kind == 7:
        return b.mul(b.reshape(b.op("negate", x), x.shape[::-1]), 0.7)
    return b.op("matmul", x, b.mul(b.op("matmul", b.transpose(x, [0, 2, 1]), b.op("tanh", x)), 0.01))


@pytest.mark.parametrize("seed", range(12))
def test_random_transposing_graphs(seed):
    case = Case(seed)
    values = [case.input([(3, 10, 17), (2, 9, 12), (5, 6, 11)][seed % 3])]
    for _ in range(9):
        values.append(random_layer(case, case.b.transpose(values[-1], case.rng.permutation(3).tolist()), values))
    case.check([values[4], values[-1]], ("generic" if seed % 4 == 3 else "host", "llvm"))


def test_a_transpose_travels_to_where_it_is_cheap():
    """Where it is written, it moves eight times as many elements as the input has."""
    case = Case()
    b, x = case.b, case.input((19, 33))
    for _ in range(3):
        x = b.concat([b.op("abs", x), b.mul(x, 0.5)], 0)
    y = b.op("tanh", b.transpose(x, [1, 0]))
    y = b.concat([b.sub(y, b.op("reduce_max", y, axis=0)), b.op("exp", y)], 1)
    result = b.op("linear", y, case.const((16, y.shape[1])), case.const(16))
    assert strided(tasks(as_machine(b.finish([result])))) <= 2 * 19 * 33
    case.check([result], ("host", "llvm"))


def test_a_result_is_computed_in_the_order_in_which_it_is_copied():
    case = Case()
    b, x = case.b, case.input((21, 10))
    y = b.transpose(b.op("tanh", b.transpose(x, [1, 0])), [1, 0])
    planned = tasks(as_machine(b.finish([b.concat([y, b.op("abs", x)], 1)])))
    assert (strided(planned), [task for task in planned if task.is_copy]) == (0, [])


def test_interleaved_states_are_taken_apart():
    b, size = NodeBuilder(), 37
    state = b.fby(b.const(np.arange(2 * size).reshape(size, 2), F32))
    h, c = (b.slice(state, 1, i, 1) for i in range(2))
    c = b.add(b.mul(c, 0.5), b.mul(h, b.argument(TensorType(F32, (size, 1)))))
    b.feed(state, b.concat([b.op("tanh", c), c], 1))
    planned = tasks(to_machine(Program.of(b.node("main", [b.op("negate", c)]))))
    assert (strided(planned), len(planned)) == (0, 1)


def test_a_ring_of_keys_has_time_innermost():
    b = NodeBuilder()
    query, key = (b.argument(TensorType(F32, shape)) for shape in ((3, 1, 6), (1, 3, 6)))
    keys = b.history(key, np.zeros((20, 3, 6), F32), ordered=False)
    planned = tasks(to_machine(Program.of(b.node("main", [b.op("matmul", query, b.transpose(keys, [1, 2, 0]))]))))
    (product,) = (task for task in planned if task.anchor and task.anchor.name == "matmul")
    assert product.sources[1].strides[-1] == 1
