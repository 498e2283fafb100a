"""Operators that the package has never heard of stream in every mode, with one rule or with none."""

from functools import reduce

import numpy as np
import pytest

from midlevel_tosa.cost import graph_macs
from midlevel_tosa.dims import T
from midlevel_tosa.errors import Refusal
from midlevel_tosa.interpreter import run
from midlevel_tosa.ir import F32, TensorType
from midlevel_tosa.ops import OpDef, Trait, required
from midlevel_tosa.ops.definition import DEFINITIONS
from midlevel_tosa.ops.receptive_field import SLIDING_ATTRS, ReceptiveField, output_image, sliding_axis, taps
from midlevel_tosa.rewrite import with_length
from reactive.machine.lowering import to_machine
from reactive.streaming import StreamOptions, to_program
from reactive.streaming.labels import time_axis
from reactive.streaming.rules import RULES
from reactive.streaming.sliding import Sliding
from reactive.work import work_of
from tests.reactive.test_streaming import Net
from tests.reactive.ticks import assert_streams

WINDOW = 24


def _shorter(op):
    return [op.operands[0].type.with_dim(1, op.operands[0].shape[1] - 1)]


def _pool(name, **options):
    return OpDef(
        name,
        lambda op: [TensorType(F32, (*output_image(op), op.operands[0].shape[3]))],
        lambda op, x: reduce(np.minimum, (image for _, _, image in taps(op, x, np.inf))),
        sliding_axis,
        attrs=SLIDING_ATTRS | {"kernel": required(tuple)},
        traits={Trait.IMAGE, Trait.SLIDING},
        **options,
    )


@pytest.fixture(autouse=True)
def operators(monkeypatch):
    for new in (
        OpDef("difference", _shorter, lambda op, x: np.diff(x, axis=1)),
        OpDef("pair_sum", _shorter, lambda op, x: x[:, 1:] + x[:, :-1]),
        _pool("min_pool", pad_value=lambda op: np.inf),
        _pool("opaque_pool"),
    ):
        monkeypatch.setitem(DEFINITIONS, new.name, new)
    monkeypatch.setattr(RULES, "_entries", list(RULES._entries))
    monkeypatch.setattr(RULES, "_by_operator", {})

    @RULES.register("difference")
    def difference(walk, op, operands):
        return walk.slide(op, operands, Sliding(ReceptiveField(2, 1, 1, 0, 0))) if time_axis(operands) == 1 else None

    @RULES.register("pair_sum")
    def pair_sum(walk, op, operands):
        def build(b, values):
            return b.add(*(b.slice(values[0], 1, start, op.result.shape[1]) for start in (0, 1)))

        return walk.instead(op.operands, operands, build) if time_axis(operands) == 1 else None


def model_with(name, length, stride=1):
    """All its multiply-adds come after the operator, so they show whether that is shared."""
    n = Net()
    x = n.op("max_pool2d", n.input("x", 1, length, 1, 3), kernel=(2, 1), stride=(stride, 1))
    attrs = {"kernel": (3, 1), "pad": (2, 0, 0, 0)} if name.endswith("pool") else {}
    return n.model(y=n.dense(n.op(name, x, **attrs), 4))


def streamed_like_batch(model, hop):
    streamed = to_program(model, StreamOptions(True, {"x": 1}, hop=hop))
    x = np.random.default_rng(0).normal(size=(1, 2 * WINDOW, 1, 3)).astype(F32)
    if streamed.plan.window:
        expected = [run(model.graph, [x[:, t : t + WINDOW]]) for t in range(0, WINDOW + 1, hop or WINDOW)]
    else:
        expected = [run(with_length(model.graph, 2 * WINDOW), [x])]
    return streamed, x, expected


@pytest.mark.parametrize("name", ["difference", "pair_sum", "min_pool"])
def test_it_streams_without_a_hop(name):
    streamed, x, expected = streamed_like_batch(model_with(name, T), None)
    assert_streams(streamed, [[x]], expected)


@pytest.mark.parametrize("name", ["difference", "pair_sum", "min_pool", "opaque_pool"])
@pytest.mark.parametrize(("stride", "hop"), [(1, 1), (1, 3), (2, 4)])
def test_overlapping_windows_share_it(name, stride, hop):
    streamed, x, expected = streamed_like_batch(model := model_with(name, WINDOW, stride), hop)
    assert_streams(streamed, [[x]], expected)
    assert not streamed.plan.warnings
    assert work_of(to_machine(streamed.program), streamed.plan).per_frame * hop < graph_macs(model.graph) / 2


def test_what_cannot_dilate_runs_once_per_window_where_the_hop_splits_a_stride():
    streamed, x, expected = streamed_like_batch(model_with("difference", WINDOW, stride=2), hop=3)
    assert_streams(streamed, [[x]], expected)
    assert "difference operation is buffered" in streamed.plan.warnings[0]


def test_padding_that_no_value_stands_for_is_not_guessed():
    with pytest.raises(Refusal, match="opaque_pool"):
        to_program(model_with("opaque_pool", T), StreamOptions(True))
