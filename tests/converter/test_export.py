"""`--emit mlir` and `--emit tosa` on whole models, judged by Arm's validator and reference model."""

from pathlib import Path

import pytest

import converter
from midlevel_tosa.errors import Refusal
from tests.converter.export_support import check_export

ROOT = Path(__file__).parents[2]
DATA = ROOT / "tests/data"
BOTH = ["mlir", "tosa"]


@pytest.mark.parametrize(
    ("path", "options", "steps", "roles"),
    [
        (ROOT / "models/spoken_digits/spoken_digits_int8.tflite", {}, 1, set()),
        (DATA / "keras3_bilstm.onnx", {}, 1, set()),
        (DATA / "keras3_lstm_stateful.tflite", {}, 2, {"state"}),
        (DATA / "keras2_lstm_seq_int8.tflite", {"streaming": True}, 3, {"state"}),
        (DATA / "torchscript_strided.onnx", {"streaming": True}, 10, {"state", "present"}),
        (DATA / "torchscript_lookahead.onnx", {"streaming": True}, 5, {"state", "present", "has_frame", "again"}),
    ],
    ids=lambda item: item.stem if isinstance(item, Path) else "",
)
def test_the_reference_model_gives_our_outputs(path, options, steps, roles, tmp_path):
    conversion = converter.convert(path, emit=BOTH, **options)
    assert roles <= {port["role"] for ports in conversion.manifest["tosa"].values() for port in ports}
    assert check_export(conversion, tmp_path, steps) > 0


def test_the_files_are_the_same_each_time():
    first, second = (converter.convert(DATA / "keras3_lstm.onnx", name="m", emit=BOTH).files() for _ in range(2))
    assert set(first) == {"m.h", "m.json", "m.mlir", "m.tosa"}
    assert first == second


def test_several_ticks_in_a_step_are_refused():
    conversion = converter.convert(DATA / "torchscript_lookahead.onnx", emit=BOTH, streaming=True, frames_per_step=3)
    with pytest.raises(Refusal, match="Leave out --frames-per-step"):
        conversion.files()
