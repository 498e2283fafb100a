"""TFLite's loops, branches, recurrent operators and variables, against the runtimes."""

import numpy as np
import pytest

from midlevel_tosa.dims import T
from midlevel_tosa.errors import Refusal
from tests.frontends.onnx_support import floats, operations
from tests.frontends.tflite_support import Net, Options, check, i32, litert, load, micro


def add(net, x, y):
    return net.op("ADD", x, y, options=Options("Add"))


def less(net, x, y):
    return net.op("LESS", x, y, out=net.tensor(dtype=bool))


def join(net, *parts):
    return net.op("CONCATENATION", *parts, options=Options("Concatenation"))


def calls(*shape, count=3):
    return [[floats(*shape, seed=seed)] for seed in range(count)]


def subgraph(net, tensors):
    """A subgraph whose inputs are like `tensors`, and those inputs."""
    inner = Net(net)
    return inner, [inner.input(np.zeros(x.shape, x.dtype)) for x in tensors]


def loop(net, initial, test, body):
    (condition, tested), (step, carried) = subgraph(net, initial), subgraph(net, initial)
    condition.output(test(condition, *tested))
    step.output(*body(step, *carried))
    options = Options("While", cond_subgraph_index=condition.index, body_subgraph_index=step.index)
    return net.op("WHILE", *initial, out=[net.like(x) for x in initial], options=options)


def recurrence(writer, free):
    """h = tanh(x[i] + h), collected as Keras does it."""
    net = Net()
    x = net.input(floats(6, 1, 3), free=[0] if free else [])
    shape = net.op("SHAPE", x, out=net.tensor((3,), np.int32), options=Options("Shape", out_type=2))
    length = net.op("GATHER", shape, np.int32(0), out=net.tensor((), np.int32), options=Options("Gather"))
    sequence = net.op("FILL", shape, np.float32(0), out=net.like(x))

    def body(net, i, count, x, h, sequence):
        h = net.op("TANH", add(net, h, net.op("GATHER", x, i, out=net.like(h), options=Options("Gather"))))
        element, following = net.op("RESHAPE", h, i32(1, 1, 3)), add(net, i, np.int32(1))
        here, after = (net.op("RESHAPE", index, i32(1)) for index in (i, following))
        if writer == "update":
            written = net.op("DYNAMIC_UPDATE_SLICE", sequence, element, join(net, here, i32(0, 0)))
        else:
            head, tail = (net.tensor(sequence.shape, free=[0]) for _ in range(2))
            net.op("SLICE", sequence, i32(0, 0, 0), join(net, here, i32(-1, -1)), out=head)
            net.op("SLICE", sequence, join(net, after, i32(0, 0)), i32(-1, -1, -1), out=tail)
            written = join(net, head, element, tail)
        return following, count, x, h, written

    initial = [net.constant(np.int32(0)), length, x, net.constant(floats(1, 3)), sequence]
    return net, loop(net, initial, lambda net, i, count, *_: less(net, i, count), body)


@pytest.mark.parametrize("writer", ["update", "concatenate"])
@pytest.mark.parametrize("free", [False, True])
@pytest.mark.parametrize("kept", ["sequence", "last element", "state"])
def test_a_loop_over_frames_is_a_scan(writer, free, kept):
    net, (*_, h, sequence) = recurrence(writer, free)
    if kept == "last element":
        options = Options("StridedSlice", shrink_axis_mask=1)
        sequence = net.op("STRIDED_SLICE", sequence, i32(-1), i32(0), i32(1), options=options)
    net.output(h if kept == "state" else sequence)
    model = check(net, streaming=free, compiled=not free)
    assert [op.attrs["length"] for op in operations(model, "scan")] == [T if free else 6]
    assert not operations(model, "dynamic_update") + operations(model, "take")


def test_a_loop_that_the_data_ends():
    net = Net()
    x = net.input(np.float32([0.3]))
    net.output(*loop(net, [x], lambda net, x: less(net, x, np.float32([50])), lambda net, x: [add(net, x, x)]))
    check(net, calls=[[np.float32([start])] for start in (0.3, 20, 70)], compiled=True)


def handle(net, name):
    options = Options("VarHandle", container="", shared_name=name)
    return net.op("VAR_HANDLE", out=net.tensor(dtype="resource"), options=options)


def read(net, name):
    return net.op("READ_VARIABLE", handle(net, name), out=net.tensor((5,)))


def assign(net, name, value):
    net.op("ASSIGN_VARIABLE", handle(net, name), value, out=[])


def with_variables(**initial):
    net = Net()
    setup = Net(net)
    for name, value in initial.items():
        assign(setup, name, value)
    net.op("CALL_ONCE", out=[], options=Options("CallOnce", init_subgraph_index=setup.index))
    return net


@pytest.mark.parametrize("runtime", [litert, micro])
def test_variables_last_between_calls_and_one_that_is_only_read_is_no_state(runtime):
    net = with_variables(total=floats(5, seed=7), offset=floats(5, seed=8))
    old = read(net, "total")
    assign(net, "total", add(net, add(net, net.input(floats(5)), old), read(net, "offset")))
    net.output(old, read(net, "total"))
    model = check(net, runtime, calls(5), compiled=True)
    assert [variable.name for variable in model.variables] == ["total"]


def test_a_loop_changes_a_variable():
    net = with_variables(total=floats(5, seed=7))

    def body(net, i, x):
        assign(net, "total", net.op("TANH", add(net, read(net, "total"), x)))
        return add(net, i, np.int32(1)), x

    loop(net, [net.constant(np.int32(0)), net.input(floats(5))], lambda net, i, _: less(net, i, np.int32(3)), body)
    net.output(read(net, "total"))
    check(net, calls=calls(5), compiled=True)


def test_only_the_branch_that_is_taken_changes_a_variable():
    net = with_variables(total=floats(5, seed=7))
    flag, x = net.input(np.array([True])), net.input(floats(5))
    (then, (first,)), (otherwise, (second,)) = subgraph(net, [x]), subgraph(net, [x])
    assign(then, "total", add(then, read(then, "total"), first))
    then.output(then.op("TANH", first))
    otherwise.output(otherwise.op("NEG", second))
    options = Options("If", then_subgraph_index=then.index, else_subgraph_index=otherwise.index)
    net.output(net.op("IF", flag, x, out=net.like(x), options=options), read(net, "total"))
    feeds = [[np.array([taken]), floats(5, seed=seed)] for seed, taken in enumerate([True, False, True])]
    check(net, calls=feeds, compiled=True)


def test_late_initialisation_is_refused():
    net = Net()
    net.output(read(net, "total"))
    net.op("CALL_ONCE", out=[], options=Options("CallOnce", init_subgraph_index=Net(net).index))
    with pytest.raises(Refusal, match="initialised after"):
        load(net)


def lstm(shape, coupled=False, peepholes=False, projected=False, normalized=False, stored=None, **options):
    """`stored` turns each array of weights into the tensor that the file holds."""
    net, seeds, units = Net(), iter(range(99)), 7
    width, batch = 3 if projected else units, shape[1 if options.get("time_major") else 0]

    def each(count, *shape, present=True, stored=None):
        arrays = [floats(*shape, seed=next(seeds), scale=0.6) if present else None for _ in range(count)]
        arrays = [stored(net, x) if stored and present else x for x in arrays]
        return [None, *arrays[1:]] if coupled and count > 1 else arrays

    recurrent = (units,) if options.get("diagonal_recurrent_tensors") else (units, width)
    operands = [
        net.input(floats(*shape)),
        *each(4, units, shape[2], stored=stored),
        *each(4, *recurrent, stored=stored),
        *each(3, units, present=peepholes, stored=stored),
        *each(4, units),
        *each(1, width, units, present=projected, stored=stored),
        *each(1, width, present=projected),
        *(net.tensor((batch, size), variable=True) for size in (width, units)),
        *each(4, units, present=normalized),
    ]
    options = Options("UnidirectionalSequenceLSTM", **{"fused_activation_function": "TANH"} | options)
    net.output(net.op("UNIDIRECTIONAL_SEQUENCE_LSTM", *operands, out=net.tensor((*shape[:2], width)), options=options))
    return net


@pytest.mark.parametrize(
    "options",
    [
        {"time_major": True},
        {"fused_activation_function": "RELU"},
        {"fused_activation_function": "RELU6", "cell_clip": 0.4},
        {"coupled": True, "peepholes": True},
        {"projected": True},
        {"projected": True, "proj_clip": 0.3, "peepholes": True},
        {"normalized": True, "peepholes": True},
        {"normalized": True, "coupled": True, "projected": True},
        {"diagonal_recurrent_tensors": True},
    ],
    ids=str,
)
def test_lstm(options):
    check(lstm((2, 4, 5), **options), calls=calls(2, 4, 5))


def test_lstm_keeps_its_state_as_in_tflite_micro():
    check(lstm((2, 4, 5), cell_clip=0.5), micro, calls(2, 4, 5), compiled=True)


@pytest.mark.parametrize(("rank", "fused", "memory"), [(1, "NONE", 5), (2, "RELU", 3), (3, "RELU6", 1)])
def test_svdf(rank, fused, memory):
    net, filters = Net(), 3 * rank
    x, state = net.input(floats(2, 7)), net.tensor((2, filters * memory), variable=True)
    operands = x, floats(filters, 7), floats(filters, memory), floats(3), state
    options = Options("SVDF", rank=rank, fused_activation_function=fused)
    net.output(net.op("SVDF", *operands, out=net.tensor((2, 3)), options=options))
    check(net, micro, calls(2, 7, count=7), compiled=rank == 2)
