"""State is found from the graph and the names, whatever the order of the ports."""

import re
import shlex

import numpy as np
import pytest

from midlevel_tosa.dims import T
from midlevel_tosa.errors import Refusal
from midlevel_tosa.ir import Graph
from midlevel_tosa.model import Model, Port
from reactive.streaming import StreamOptions, to_program
from reactive.streaming.detection.state_names import namesakes
from tests.reactive.test_streaming import STREAM, Net

WIDTH = 5


def gate(n, *parts):
    return n.op("sigmoid", n.dense(n.concat(parts, 1), WIDTH))


def fresh(n, *parts):
    return n.op("tanh", n.dense(n.concat(parts, 1), WIDTH))


def gru(n, x, h):
    z = gate(n, x, h)
    new = n.add(n.mul(z, h), n.mul(n.sub(1, z), fresh(n, x, n.mul(gate(n, x, h), h))))
    return new, [new]


def gru_by_difference(n, x, h):
    candidate = fresh(n, x, h)
    new = n.add(candidate, n.mul(gate(n, x, h), n.sub(h, candidate)))
    return n.add(new, n.dense(x, WIDTH)), [new]


def lstm(n, x, h, c):
    c = n.add(n.mul(gate(n, x, h), c), n.mul(gate(n, x, h), fresh(n, x, h)))
    h = n.mul(gate(n, x, h), n.op("tanh", c))
    return h, [h, c]


def shift_register(n, x, past):
    joined = n.concat([past, n.dense(x, 2)], 1)
    return n.dense(joined, WIDTH), [n.slice(joined, 1, 2, WIDTH)]


def elman(n, x, h):
    new = fresh(n, x, h)
    return new, [new]


def stack(*cells, classes=2):
    """State s0 becomes t0, and so on. The names of the ports mean nothing."""
    n, states = Net(), []
    x = n.input("a", 1, 3)
    for cell in cells:
        held = [n.input(f"s{len(states) + k}", 1, WIDTH) for k in range(1 + (cell is lstm))]
        x, new = cell(n, x, *held)
        states += new
    return n.model(b=n.dense(x, classes), **{f"t{k}": value for k, value in enumerate(states)})


def shuffled(model, seed):
    rng, graph = np.random.default_rng(seed), model.graph
    ins, outs = rng.permutation(len(model.inputs)), rng.permutation(len(model.outputs))
    graph = Graph([graph.arguments[i] for i in ins], graph.ops, [graph.results[o] for o in outs])
    return Model(graph, [model.inputs[i] for i in ins], [model.outputs[o] for o in outs])


def renamed(model, inputs, outputs):
    return Model(model.graph, [*map(Port, inputs.split())], [*map(Port, outputs.split())])


def true_pairs(model):
    return {(port.name, f"t{port.name[1:]}") for port in model.inputs if port.name != "a"}


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize(
    "cells",
    [(gru, gru, gru), (lstm, lstm), (gru_by_difference, lstm, gru), (shift_register, shift_register, lstm)],
    ids=lambda cells: "-".join(cell.__name__ for cell in cells),
)
def test_the_graph_pairs_ports_in_any_order(cells, seed):
    model = stack(*cells)
    assert not to_program(model, STREAM).plan.warnings
    assert set(to_program(shuffled(model, seed), STREAM).plan.state_pairs) == true_pairs(model)


@pytest.mark.parametrize("seed", range(6))
def test_the_only_pairing_that_remains_is_used_with_a_warning(seed):
    model = stack(elman, elman)
    plan = to_program(shuffled(model, seed), STREAM).plan
    assert set(plan.state_pairs) == true_pairs(model)
    flags = [re.search(r"--state (\w+)=(\w+)", warning).groups() for warning in plan.warnings]
    assert set(flags) == true_pairs(model)
    assert not to_program(model, StreamOptions(True, states=tuple(flags))).plan.warnings


def test_a_result_of_the_states_shape_leaves_the_choice_to_the_user():
    with pytest.raises(Refusal, match=r"--state s0=t0.*--state s1=t1"):
        to_program(stack(elman, elman, classes=WIDTH), STREAM)


def crossed():
    """Either output could be either state."""
    n = Net()
    x, p, q = n.input("a", 1, 3), n.input("p", 1, WIDTH), n.input("q", 1, WIDTH)
    r, s = fresh(n, x, p, q), fresh(n, q, p, x)
    return n.model(b=n.dense(n.add(r, s), 2), r=r, s=s)


def test_several_pairings_are_refused_with_flags_that_work():
    with pytest.raises(Refusal) as refusal:
        to_program(crossed(), STREAM)
    offered = [tuple(shlex.split(flag)[0].split("=")) for flag in re.findall(r"--state ([^,]+)", refusal.value.remedy)]
    assert offered == [("p", "r"), ("p", "s"), ("q", "r"), ("q", "s")]
    options = StreamOptions(True, states=(offered[1], offered[2]), detect_state=False)
    assert to_program(crossed(), options).plan.state_pairs == [("p", "s"), ("q", "r")]


@pytest.mark.parametrize(
    ("inputs", "outputs"),
    [
        ("x h_in c_in", "y c_out h_out"),
        ("x hx cx", "y cy hy"),
        ("x h_0 c_0", "y c_n h_n"),
        ("x inState2 inState1", "y outState1 outState2"),
        ("x past_b past_a", "y present_a present_b"),
        ("x cache.1 cache.0", "y new_cache.0 new_cache.1"),
    ],
)
def test_names_settle_what_the_graph_leaves_open(inputs, outputs):
    plan = to_program(renamed(crossed(), inputs, outputs), STREAM).plan
    assert plan.state_pairs == list(zip(inputs.split()[1:], outputs.split()[:0:-1], strict=True))
    assert not plan.warnings


def test_a_signature_gives_the_names():
    model = crossed()
    model.inputs[1:] = Port("p", signature_name="h"), Port("q", signature_name="c")
    model.outputs[1:] = Port("r", signature_name="c_out"), Port("s", signature_name="h_out")
    assert to_program(model, STREAM).plan.state_pairs == [("p", "s"), ("q", "r")]
    assert to_program(model, StreamOptions(states=(("h", "r"),))).plan.state_pairs == [("p", "r")]


def test_numbers_that_are_shifted_match_nothing():
    assert not namesakes({1: "state_in_1", 2: "state_in_2"}, {1: "state_out_0", 2: "state_out_1"})


@pytest.mark.parametrize("length", [7, T])
@pytest.mark.parametrize("layer", ["recurrence", "convolution"])
@pytest.mark.parametrize("names", [("speaker", "embedding"), ("c", "hidden")])
def test_conditioning_is_no_state(length, layer, names):
    n = Net()
    x = n.add(n.input("a", 1, length, 3), n.unsqueeze(n.input(names[0], 1, 3), 1))
    frames = n.rnn(x)[1] if layer == "recurrence" else n.conv(x, (2, 0))
    model = n.model(b=frames, **{names[1]: n.dense(n.index(frames, 1, length - 1), 3)})
    plan = to_program(model, STREAM).plan
    assert (plan.state_pairs, plan.warnings) == ([], [])


def test_an_output_that_does_not_depend_on_the_input_is_not_its_state():
    n = Net()
    noisy, gain = n.input("noisy", 1, 8), n.input("gain", 1, 1)
    plan = to_program(n.model(clean=n.mul(noisy, gain), vad=n.dense(noisy, 1)), STREAM).plan
    assert plan.state_pairs == []
    assert "'gain'" in plan.notes[0]


def test_a_mask_on_two_signals_is_no_state():
    n = Net()
    re_, im = n.input("real", 1, WIDTH), n.input("imag", 1, WIDTH)
    a, b = gate(n, re_, im), gate(n, im, re_)
    model = n.model(real_out=n.sub(n.mul(re_, a), n.mul(im, b)), imag_out=n.add(n.mul(re_, b), n.mul(im, a)))
    plan = to_program(model, STREAM).plan
    assert plan.state_pairs == [] and "--no-state" in plan.warnings[0]
    assert not to_program(model, StreamOptions(True, detect_state=False)).plan.warnings


def test_a_cell_with_no_other_result_keeps_one_output_and_says_so():
    n = Net()
    _, (h, c) = lstm(n, n.input("x", 1, 3), n.input("h", 1, WIDTH), n.input("c", 1, WIDTH))
    plan = to_program(n.model(hn=h, cn=c), STREAM).plan
    assert plan.state_pairs == [("c", "cn")] and "'h'" in plan.warnings[0] and "second time" in plan.warnings[0]
    plan = to_program(n.model(hn=h, cn=c), StreamOptions(True, states=(("h", "hn"),))).plan
    assert plan.state_pairs == [("h", "hn")] and "'c'" in plan.warnings[0]


def test_a_state_that_is_the_only_output_warns_until_it_is_exported_twice():
    n = Net()
    new, _ = gru(n, n.input("x", 1, 3), n.input("p", 1, WIDTH))
    plan = to_program(n.model(q=new), STREAM).plan
    assert plan.state_pairs == [] and "second time" in plan.warnings[0]
    plan = to_program(n.model(y=new, q=new), STREAM).plan
    assert (plan.state_pairs, plan.warnings) == ([("p", "q")], [])


GATED_SIGNALS = {
    "conditioning": lambda n, x, s: n.add(n.dense(x, WIDTH), n.mul(gate(n, x), s)),
    "echo": lambda n, x, s: n.sub(n.dense(x, WIDTH), n.mul(gate(n, x, s), s)),
    "fusion": lambda n, x, s: n.add(n.mul(z := gate(n, x, s), s), n.mul(n.sub(1, z), fresh(n, x))),
}


@pytest.mark.parametrize("kind", GATED_SIGNALS)
def test_a_gate_alone_does_not_confirm_state(kind):
    n = Net()
    z = GATED_SIGNALS[kind](n, n.input("a", 1, 3), n.input("other", 1, WIDTH))
    (warning,) = to_program(n.model(b=n.dense(z, 2), z=z), STREAM).plan.warnings
    assert "--state other=z" in warning and "--no-state" in warning


def test_a_guess_never_contradicts_the_names():
    n = Net()
    x, z1, z2 = (n.input(name, 1, WIDTH) for name in ("x", "z1_in", "z2_in"))
    plan = to_program(n.model(y=fresh(n, x, z1, z2), z1_out=n.mul(x, 2), z2_out=n.mul(z1, 2)), STREAM).plan
    assert plan.state_pairs == [("z1_in", "z1_out"), ("z2_in", "z2_out")] and len(plan.warnings) == 2


def test_the_tail_of_an_overlap_add_need_not_depend_on_the_last_one():
    n = Net()
    x, tail = n.input("x", 1, 3), n.input("tail_in", 1, WIDTH)
    plan = to_program(n.model(y=n.add(n.dense(x, WIDTH), tail), tail_out=n.dense(x, WIDTH)), STREAM).plan
    assert plan.state_pairs == [("tail_in", "tail_out")] and "--state tail_in=tail_out" in plan.warnings[0]


def test_a_first_output_does_not_leave_the_interface_in_silence():
    n = Net()
    z = fresh(n, n.input("seen", 1, 3), n.input("prev_action", 1, 2))
    plan = to_program(n.model(action=n.dense(z, 2), value=n.dense(z, 1)), STREAM).plan
    assert plan.state_pairs == [("prev_action", "action")] and "leaves the interface" in plan.warnings[0]


def lstm_of_one_width(names):
    n = Net()
    y, (h, c) = lstm(n, *(n.input(name, 1, WIDTH) for name in names))
    return n.model(b=n.dense(y, WIDTH), r=h, s=c)


def test_a_name_tells_an_lstms_output_from_its_signal():
    plan = to_program(lstm_of_one_width(["mix", "h", "c"]), STREAM).plan
    assert (plan.state_pairs, plan.warnings) == ([("h", "r"), ("c", "s")], [])


def test_a_refusal_keeps_the_pairs_that_were_found():
    with pytest.raises(Refusal, match=r"--state p=r.*--no-state --state q=s\."):
        to_program(lstm_of_one_width("apq"), STREAM)


@pytest.mark.parametrize("cell", [lstm, elman])
def test_packed_layers_do_not_feed_the_result_into_the_signal(cell):
    n, news = Net(), []
    x, packed = n.input("a", 1, WIDTH), [n.input(f"s{k}", 2, 1, WIDTH) for k in range(1 + (cell is lstm))]
    for layer in range(2):
        x, new = cell(n, x, *(n.index(held, 0, layer) for held in packed))
        news.append([n.unsqueeze(value, 0) for value in new])
    model = n.model(b=x, **{f"t{k}": n.concat(list(parts), 0) for k, parts in enumerate(zip(*news, strict=True))})
    plan = to_program(model, STREAM).plan
    assert set(plan.state_pairs) == true_pairs(model) and len(plan.warnings) == (cell is elman)


def test_the_forward_half_of_a_bidirectional_layer_confirms_nothing():
    n = Net()
    x, packed = n.input("a", 1, 4, 3), n.input("p", 2, 1, 5)
    lasts, frames = zip(*(n.rnn(x, n.index(packed, 0, k), reverse=bool(k)) for k in range(2)), strict=True)
    model = n.model(b=n.add(*frames), q=n.concat([n.unsqueeze(last, 0) for last in lasts], 0))
    assert any("--state p=q" in warning for warning in to_program(model, STREAM).plan.warnings)


def test_layers_of_a_recurrence_that_share_one_port():
    n = Net()
    x, packed, lasts = n.input("a", 1, 4, 3), n.input("p", 2, 1, 5), []
    for layer in range(2):
        last, x = n.rnn(x, n.index(packed, 0, layer))
        lasts.append(n.unsqueeze(last, 0))
    plan = to_program(n.model(b=x, q=n.concat(lasts, 0)), STREAM).plan
    assert (plan.state_pairs, plan.warnings) == ([("p", "q")], [])
