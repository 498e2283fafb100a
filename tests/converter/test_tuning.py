"""--tune and its file. Costs are made up or counted, never timed."""

import json
from pathlib import Path

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

import converter
from converter.measurement import tuning
from tests.converter.untraced import untraced


def network(seed=0):
    rng = np.random.default_rng(seed)
    arrays = [rng.normal(size=shape).astype(np.float32) for shape in ((19, 5, 3, 3), 19)]
    weights = [numpy_helper.from_array(array, name) for name, array in zip("wb", arrays, strict=True)]
    x, y = (helper.make_tensor_value_info(n, TensorProto.FLOAT, [1, c, 5, 6]) for n, c in (("x", 5), ("y", 19)))
    graph = helper.make_graph([helper.make_node("Conv", ["x", "w", "b"], ["y"], pads=[1] * 4)], "g", [x], [y], weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)


def meter(last_costs):
    """The last candidate costs each of these in turn, and then always the last of them. Any other costs 100."""
    turns = {}

    def prepare(conversion, keys):
        offered = conversion.compiled.program.candidates
        lasts = [key for key in keys if conversion.options.choices.get(key) == offered[key][-1]]
        turns.update({key: turns.get(key, -1) + 1 for key in lasts})
        return lambda key: last_costs[min(turns[key], len(last_costs) - 1)] if key in lasts else 100

    return tuning.Meter(prepare, rounds=2, margin=0.05)


@pytest.mark.parametrize(("costs", "rank"), [([80], -1), ([97], 0), ([80, 100], 0)], ids=["clear", "slight", "fluke"])
def test_the_default_stays_unless_another_is_clearly_better(costs, rank):
    conversion = converter.convert(network())
    found = tuning.tune(conversion, meter(costs))
    offered = conversion.with_choices(found).compiled.program.candidates
    assert offered and found == {key: names[rank] for key, names in offered.items()}


@pytest.fixture
def tuned(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(tuning, "_meter_for", lambda _: meter([80]))
    conversion = converter.convert(network(), tune=True, emit="llvm")
    monkeypatch.setattr(tuning, "_meter_for", lambda _: tuning.Meter(lambda *_: pytest.fail("measured again"), 1, 0))
    return conversion, Path("tosa-tuning.json")


def test_the_file_gives_the_same_bytes_and_serves_other_models(tuned):
    conversion, path = tuned
    saved = path.read_bytes()
    for tune in (False, True):
        assert converter.convert(network(), tuning=path, tune=tune, emit="llvm").files() == conversion.files()
    assert path.read_bytes() == saved
    assert untraced(converter.convert(network(), emit="llvm").files()) != untraced(conversion.files())
    other = converter.convert(network(seed=1), tuning=path, tune=True, emit="llvm")
    assert "0 not the default" not in other.summary and converter.check(other).passed
    assert "holds 0 of" in converter.convert(network(), tuning=path, target="cortex-m4").summary


@pytest.mark.parametrize("junk", ["999x999", {"rows": 1}])
def test_damaged_entries_are_ignored_and_tuned_again(tuned, junk, monkeypatch):
    conversion, path = tuned
    content, plain = json.loads(path.read_text()), converter.convert(network(), emit="llvm")
    (section,) = content["targets"].values()
    section.update(dict.fromkeys([*section, *plain.compiled.program.candidates], junk))
    path.write_text(json.dumps(content))
    damaged = converter.convert(network(), tuning=path, emit="llvm")
    assert untraced(damaged.files()) == untraced(plain.files()) and "stale or damaged" in damaged.summary
    monkeypatch.setattr(tuning, "_meter_for", lambda _: meter([80]))
    assert untraced(converter.convert(network(), tuning=path, tune=True, emit="llvm").files()) == untraced(
        conversion.files()
    )


@pytest.mark.parametrize("text", ["", "[1]", '{"format": 2, "targets": {}}', '{"format": 1, "name": "m"}'])
def test_another_kind_of_file_is_refused_and_kept(tmp_path, text):
    with pytest.raises(converter.UsageError, match="Add --tune"):
        converter.convert(network(), tuning=tmp_path / "t.json")
    (tmp_path / "t.json").write_text(text)
    with pytest.raises(converter.UsageError, match="tuning file"):
        converter.convert(network(), tuning=tmp_path / "t.json", tune=True)
    assert (tmp_path / "t.json").read_text() == text


def test_the_real_timer_leaves_correct_code(tmp_path):
    conversion = converter.convert(network(), tune=True, tuning=tmp_path / "t.json", emit="llvm", target="generic")
    assert conversion.options.choices and converter.check(conversion).passed


def test_every_kind_of_choice_is_measured():
    model = Path(__file__).parents[2] / "models/spoken_digits/spoken_digits_int8.tflite"
    conversion = converter.convert(model, streaming=True, target="cortex-m4")
    assert tuning.tune(conversion, meter([100])).keys() == conversion.compiled.program.candidates.keys()
