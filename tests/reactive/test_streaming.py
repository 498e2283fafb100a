"""Stream = batch on graphs built here. The reference is the graph itself, run on whole sequences."""

import numpy as np
import pytest

from midlevel_tosa import regions
from midlevel_tosa.builder import Builder
from midlevel_tosa.dims import T
from midlevel_tosa.errors import Location, Refusal
from midlevel_tosa.interpreter import run
from midlevel_tosa.ir import F32, I8, TensorType
from midlevel_tosa.model import Model, Port, Variable
from midlevel_tosa.rewrite import with_length
from reactive.lus.printer import to_text
from reactive.machine.lowering import to_machine
from reactive.machine.printer import machine_text
from reactive.streaming import Mode, StreamOptions, to_program
from tests.reactive.ticks import assert_streams, traces

STREAM = StreamOptions(streaming=True)


class Net(Builder):
    def __init__(self):
        super().__init__()
        self.rng = np.random.default_rng(0)

    def input(self, name, *shape):
        return self.argument(TensorType(F32, shape), name)

    def weights(self, *shape):
        return self.const(self.rng.normal(0, 0.5, shape), F32)

    def dense(self, x, units, b=None):
        return (b or self).op("linear", x, self.weights(units, x.shape[-1]), self.weights(units))

    def rnn(self, x, first=None, reverse=False, axis=1):
        """The last state, and all states."""
        sequence = self.move_axis(x, axis, 0)
        first = first or self.broadcast(self.weights(5), (*sequence.shape[1:-1], 5))

        def cell(b, values):
            return [b.op("tanh", b.add(self.dense(values[0], 5, b), self.dense(values[1], 5, b)))] * 2

        with self.at(Location("lstm", "LSTM")):
            last, states = regions.scan(self, [first], [sequence], cell, x.shape[axis], reverse)
        return last, self.move_axis(states, 0, axis)

    def conv(self, x, pad):
        with self.at(Location("conv", "Conv")):
            image, weights = self.unsqueeze(x, 2), self.weights(3, 3, 1, x.shape[-1])
            return self.squeeze(self.op("conv2d", image, weights, self.weights(3), pad=(*pad, 0, 0)), 2)

    def model(self, variables=(), **outputs):
        graph, count = self.finish(list(outputs.values())), len(variables)
        inputs = [Port(value.name) for value in graph.arguments[: len(graph.arguments) - count]]
        return Model(graph, inputs, [Port(name) for name in list(outputs)[: len(outputs) - count]], list(variables))


def compare(model, options=STREAM, frames=9, calls=3):
    """Calls the model as the plan says, feeding its state back."""
    streamed, rng = to_program(model, options), np.random.default_rng(1)
    graph = with_length(model.graph, frames)
    ins, outs = [port.name for port in model.inputs], [port.name for port in model.outputs]
    fed = {ins.index(i): outs.index(o) for i, o in streamed.plan.state_pairs}
    held = {i: np.zeros(graph.arguments[i].shape, F32) for i in fed}
    for index, variable in enumerate(model.variables):
        fed[len(ins) + index], held[len(ins) + index] = len(outs) + index, variable.initial
    given, expected = [], []
    for _ in range(1 if streamed.plan.mode == Mode.UNBOUNDED else calls):
        arrays = [held.get(i, rng.normal(size=v.shape).astype(F32)) for i, v in enumerate(graph.arguments)]
        results = run(graph, arrays)
        held = {i: results[o] for i, o in fed.items()}
        given.append([array for i, array in enumerate(arrays) if i not in fed])
        expected.append([array for o, array in enumerate(results) if o not in fed.values()])
    assert_streams(streamed, given, expected)
    return streamed


def state_bytes(streamed):
    return sum(slot.type.nbytes for slot in to_machine(streamed.program).slots)


def timing(streamed):
    return [(port.time_axis, port.period, port.first_tick) for port in streamed.program.outputs]


def test_an_unbounded_recurrence_needs_only_its_state():
    n = Net()
    x = n.input("x", 2, T, 3)
    y = n.concat([n.rnn(n.rnn(n.dense(x, 7))[1])[1], x], 2)
    streamed = compare(n.model(y=n.transpose(n.op("softmax", y, axis=2), (0, 2, 1))))
    assert (streamed.plan.mode, streamed.plan.time_axes, timing(streamed)) == (Mode.UNBOUNDED, {"x": 1}, [(2, 1, 1)])
    assert state_bytes(streamed) == 2 * 2 * 5 * 4


def test_each_output_of_a_window_has_its_own_clock():
    n = Net()
    last, states = n.rnn(n.input("x", 1, 7, 3))
    streamed = compare(n.model(all=states, carry=n.dense(last, 2), last=n.dense(n.index(states, 1, 6), 3)))
    assert (streamed.plan.mode, streamed.plan.window) == (Mode.WINDOWS, 7)
    assert timing(streamed) == [(1, 1, 1), (None, 7, 7), (None, 7, 7)]
    assert state_bytes(streamed) == 5 * 4 + 4
    assert not streamed.plan.notes


def test_the_printed_program_and_machine_show_the_slow_head():
    n = Net()
    program = to_program(n.model(y=n.dense(n.rnn(n.input("x", 1, 49, 3))[0], 2)), STREAM).program
    main, cell = to_text(program).split("lus.node")[1:]
    parts = ["lus.instance @lstm(", "every %first_of_49", "lus.periodic (0^48 1)", "when %true_each_49", "ext.linear"]
    assert [main.index(part) for part in parts] == sorted(main.index(part) for part in parts)
    assert "lus.fby" in cell
    assert "ext.linear" in machine_text(to_machine(program)).split("if %true_each_49")[1]


def test_the_last_step_of_an_unbounded_stream_answers_on_every_tick():
    n = Net()
    model = n.model(y=n.dense(n.index(n.rnn(n.input("x", 1, T, 3))[1], 1, T - 1), 2))
    x = np.random.default_rng(2).normal(size=(1, 6, 3)).astype(F32)
    expected = [run(with_length(model.graph, t), [x[:, :t]]) for t in range(1, 7)]
    assert_streams(to_program(model, STREAM), [[x]], expected)


def test_static_tensors_that_vary_along_time():
    n = Net()
    x, speaker = n.input("x", 1, 7, 3), n.input("speaker", 1, 3)
    steps = regions.scan(n, [n.weights(3)], [], lambda b, v: [b.add(v[0], 0.25)] * 2, 7)[1]
    mixed = n.add(n.mul(n.add(x, n.weights(1, 7, 3)), steps), n.mul(n.weights(7, 1), speaker))
    streamed = compare(n.model(y=n.rnn(mixed)[1]))
    assert (timing(streamed), streamed.plan.time_axes) == ([(1, 1, 1)], {"x": 1})
    assert "'speaker' has no time axis" in streamed.plan.notes[0]


def test_a_static_input_repeated_over_an_unbounded_axis():
    n = Net()
    x, speaker = n.input("x", 1, T, 3), n.input("speaker", 1, 2)
    repeated = n.dense(n.broadcast(speaker, (1, T, 2)), 4)
    compare(n.model(y=n.rnn(n.concat([x, repeated], 2), first=n.dense(speaker, 5))[1], z=repeated))


def test_an_initial_state_that_is_an_input_is_read_for_each_window():
    n = Net()
    x, first = n.input("x", 1, 4, 3), n.input("first", 1, 5)
    assert compare(n.model(y=n.rnn(x, first)[1])).plan.mode == Mode.WINDOWS


def test_inputs_that_share_time_on_different_axes():
    n = Net()
    x, gain = n.input("x", 1, 7, 3), n.input("gain", 7, 1)
    assert compare(n.model(y=n.mul(n.rnn(x)[1], gain))).plan.time_axes == {"x": 1, "gain": 0}


@pytest.mark.parametrize("length", [6, T])
def test_a_scan_over_another_axis_stays_a_loop(length):
    n = Net()
    across = n.rnn(n.input("x", 1, length, 4, 3), reverse=True, axis=2)[1]
    streamed = compare(n.model(y=n.rnn(across)[1]), StreamOptions(True, {None: 1}))
    assert timing(streamed) == [(1, 1, 1)]
    assert state_bytes(streamed) <= 4 * 5 * 4 + 4


def test_a_scan_over_another_axis_can_depend_on_the_position():
    n = Net()
    x, table = n.input("x", 4, 6, 3), n.weights(6, 3)
    y = regions.scan(n, [n.weights(6, 3)], [x], lambda b, v: [b.add(b.mul(v[0], table), v[1])] * 2, 4)
    assert timing(compare(n.model(y=y[0], z=y[1]), StreamOptions(True, {"x": -2}))) == [(0, 1, 1), (1, 1, 1)]


WHOLE_WINDOW = {
    "bidirectional": lambda n, x: n.concat([n.rnn(x)[1], n.rnn(x, reverse=True)[1]], 2),
    "attention": lambda n, x: n.op("softmax", n.rnn(x)[1], axis=1),
    "centred": lambda n, x: n.sub(n.rnn(x)[1], n.rnn(x)[0]),
}


@pytest.mark.parametrize("kind", WHOLE_WINDOW)
def test_what_has_no_rule_runs_once_per_window(kind):
    n = Net()
    streamed = compare(n.model(y=WHOLE_WINDOW[kind](n, n.input("x", 1, 7, 3))))
    assert timing(streamed) == [(1, 7, 7)]
    assert "buffered" in streamed.plan.warnings[0]


@pytest.mark.parametrize("kind", WHOLE_WINDOW)
def test_what_has_no_rule_is_refused_on_an_unbounded_axis(kind):
    n = Net()
    with n.at(Location("mix", "Mul")):
        y = WHOLE_WINDOW[kind](n, n.input("x", 1, T, 3))
    with pytest.raises(Refusal, match=r"LSTM.*future.*--input-shape" if kind == "bidirectional" else "layer '.*shape"):
        to_program(n.model(y=y), STREAM)


def test_the_length_of_an_unbounded_stream_is_not_known():
    n = Net()
    x = n.input("x", 1, T, 3)
    with n.at(Location("scale", "Div")):
        model = n.model(y=n.pointwise("div", x, n.cast(n.const(np.array(T), np.dtype("int64")), F32)))
    with pytest.raises(Refusal, match=r"'scale'.*whole length"):
        to_program(model, STREAM)


def test_time_is_the_convolved_axis_or_else_the_unpacked_one():
    n = Net()
    assert compare(n.model(y=n.conv(n.transpose(n.input("x", 1, 4, 7), (0, 2, 1)), (2, 0)))).plan.time_axes == {"x": 2}
    n = Net()
    x, h = n.input("x", 2, 3, 4), n.weights(2, 4)
    for t in range(3):
        h = n.op("tanh", n.add(h, n.index(x, 1, t)))
    assert compare(n.model(y=h)).plan.time_axes == {"x": 1}


def test_one_call_per_step_without_streaming_or_without_time():
    n = Net()
    streamed = compare(n.model(y=n.rnn(n.input("x", 1, 7, 3))[1]), StreamOptions())
    assert (streamed.plan.mode, timing(streamed), state_bytes(streamed)) == (Mode.ONE_CALL, [(None, 1, 1)], 0)
    n = Net()
    assert compare(n.model(y=n.dense(n.input("x", 4, 3), 2))).plan.mode == Mode.ONE_CALL


def two_layers(length, inputs=("p", "q"), outputs=("r", "s"), swapped=False):
    n = Net()
    x, h, c = n.input("x", 1, length, 3), n.input(inputs[0], 1, 5), n.input(inputs[1], 1, 5)
    h, states = n.rnn(x, h)
    c, states = n.rnn(states, c)
    new = list(zip(outputs, (h, c), strict=True))
    return n.model(y=states, **dict(new[::-1] if swapped else new))


@pytest.mark.parametrize("length", [1, 4, T])
def test_state_ports_are_fed_back(length):
    streamed = compare(two_layers(length))
    assert (streamed.plan.mode, streamed.plan.state_pairs) == (Mode.STATE_IO, [("p", "r"), ("q", "s")])
    (port,) = streamed.program.inputs
    assert (port.time_axis, port.type.shape) == ((1, (1, 1, 3)) if length == T else (None, (1, length, 3)))


@pytest.mark.parametrize(
    ("length", "inputs", "outputs"),
    [(4, ("p", "q"), ("r", "s")), (1, ("h0", "c0"), ("hn", "cn")), (1, ("in_h", "in_c"), ("h_out", "c_out"))],
)
def test_the_graph_or_the_names_correct_a_swapped_order(length, inputs, outputs):
    plan = to_program(two_layers(length, inputs, outputs, swapped=True), STREAM).plan
    assert plan.state_pairs == list(zip(inputs, outputs, strict=True))


def test_detection_is_optional_and_given_pairs_work_without_streaming():
    assert compare(two_layers(4), StreamOptions(True, detect_state=False)).plan.mode == Mode.WINDOWS
    assert compare(two_layers(4), StreamOptions()).plan.state_pairs == []
    assert compare(two_layers(4), StreamOptions(states=(("q", "r"),))).plan.state_pairs == [("q", "r")]


@pytest.mark.parametrize("length", [4, T])
def test_ports_that_carry_time_are_no_state(length):
    n = Net()
    a, b = n.input("mic", 1, length, 5), n.input("far", 1, length, 5)
    y = n.rnn(n.add(a, b))[1]
    assert compare(n.model(speech=y, noise=n.sub(b, y))).plan.state_pairs == []


def test_an_ambiguous_pairing_is_refused():
    n = Net()
    x, h = n.input("x", 1, 3), n.input("p", 1, 3)
    with pytest.raises(Refusal, match="--state p=r, --state p=s"):
        to_program(n.model(y=x, r=n.add(x, h), s=n.mul(x, h)), STREAM)


def test_a_cache_of_past_frames_on_an_unbounded_axis():
    n = Net()
    x, cache = n.input("x", 1, T, 3), n.input("past", 1, 2, 3)
    joined = n.concat([cache, x], 1)
    assert compare(n.model(y=n.conv(joined, (0, 0)), kept=n.slice(joined, 1, T, 2))).plan.mode == Mode.STATE_IO


def test_a_delay_through_state_on_an_unbounded_axis():
    n = Net()
    x, past = n.input("x", 1, T, 3), n.input("past", 1, 1, 3)
    delayed = n.concat([past, n.slice(x, 1, 0, T - 1)], 1)
    assert compare(n.model(y=n.sub(x, delayed), kept=n.slice(x, 1, T - 1, 1))).plan.mode == Mode.STATE_IO


def test_a_call_that_would_lose_frames_is_refused():
    n = Net()
    h, states = n.rnn(n.conv(n.input("x", 1, T, 3), (0, 0)), n.input("h", 1, 5))
    with pytest.raises(Refusal, match="loses or gains frames"):
        to_program(n.model(y=states, hn=h), STREAM)


def test_a_layer_whose_state_is_no_port_still_remembers():
    n = Net()
    x, h = n.input("x", 1, T, 3), n.input("h", 1, 5)
    h, states = n.rnn(x, h)
    plan = compare(n.model(y=n.rnn(states)[1], hn=h)).plan
    assert (plan.mode, plan.state_pairs) == (Mode.UNBOUNDED, [("h", "hn")])


@pytest.mark.parametrize(("scale", "zero_point"), [(0.5, -7), (0.5, 3), (0.37, 11), (1.9, -20)])
def test_quantized_state_starts_at_its_zero_point_and_keeps_its_real_value(scale, zero_point):
    n = Net()
    x, h = (n.argument(TensorType(I8, (256,)), name) for name in "xh")
    model, every = n.model(y=h, hn=x), np.arange(-128, 128).astype(I8)
    scale = float(np.float32(scale))
    model.inputs[1], model.outputs[1] = Port("h", 0.5, -7), Port("hn", scale, zero_point)
    expected = np.clip(np.floor((every.astype(float) - zero_point) * scale / 0.5 + 0.5) - 7, -128, 127)
    for trace in traces(to_program(model, STREAM).program, [[every]] * 2):
        assert [outputs[0].tolist() for outputs in trace] == [[-7] * 256, expected.tolist()]


@pytest.mark.parametrize("options", [STREAM, StreamOptions()])
@pytest.mark.parametrize("halved", [False, True])
def test_variables_last_across_windows(options, halved):
    n = Net()
    last, states = n.rnn(n.input("x", 1, 4, 3), n.input("h", 1, 5))
    variables = [Variable("h", np.full((1, 5), 0.3, F32))]
    streamed = compare(n.model(variables, y=states, h=n.mul(last, 0.5) if halved else last), options)
    assert "--reset-each-window" in streamed.plan.warnings[-1]
    assert halved or state_bytes(streamed) == 5 * 4


def test_a_model_that_keeps_its_past_frames_is_called_whole():
    n = Net()
    x, past = n.input("x", 1, 3, 3), n.input("past", 1, 2, 3)
    joined = n.concat([past, x], 1)
    model = n.model([Variable("past", np.ones((1, 2, 3), F32))], y=n.conv(joined, (0, 0)), past=n.slice(x, 1, 1, 2))
    assert compare(model).plan.mode == Mode.ONE_CALL


@pytest.mark.parametrize(
    ("length", "options", "message"),
    [
        (T, StreamOptions(), "unbounded axis.*--streaming"),
        (T, StreamOptions(True, {"x": 2}), "another axis is unbounded"),
        (4, StreamOptions(True, {"x": 3}), "has no axis 3"),
        (4, StreamOptions(True, {"z": 1}), "no input: 'z'.*x, p, q"),
        (4, StreamOptions(states=(("p", "z"),)), "no output: 'z'"),
        (4, StreamOptions(states=(("p", "y"),)), "cannot be the state"),
        (4, StreamOptions(states=(("p", "r"), ("p", "s"))), "twice"),
    ],
)
def test_wrong_options_are_refused(length, options, message):
    with pytest.raises(Refusal, match=message):
        to_program(two_layers(length), options)
