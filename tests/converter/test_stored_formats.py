"""Users keep these files and write code that reads them, so the fixtures never change."""

import json
from pathlib import Path

import converter
from tests.converter.untraced import untraced

ROOT = Path(__file__).parents[2]
DATA = ROOT / "tests/data"
CALLER = """
extern function f(x: float^3) returns (y: float^3);
node main(x: float^3) returns (y: float^3) let y = f(x); tel
"""


def typed_keys(value, path=""):
    yield f"{path}: {type(value).__name__}"
    if isinstance(value, dict):
        for key, item in value.items():
            yield from typed_keys(item, f"{path}.{key}")
    elif isinstance(value, list):
        for item in value:
            yield from typed_keys(item, f"{path}[]")


def test_name_json_keeps_each_key_of_format_1_and_its_type(tmp_path):
    (tmp_path / "caller.lus").write_text(CALLER)
    digits = ROOT / "models/spoken_digits/spoken_digits_int8.tflite"
    conversions = [
        converter.convert(digits, streaming=True, target="cortex-m4", emit=["obj", "mlir"]),
        converter.convert(tmp_path / "caller.lus", threads=2),
    ]
    written = [json.loads(conversion.files()[f"{conversion.name}.json"]) for conversion in conversions]
    stored = json.loads((DATA / "name_format_1.json").read_text())
    assert [manifest["format"] for manifest in written] == [1, 1]
    assert not set(typed_keys(stored)) - {key for manifest in written for key in typed_keys(manifest)}


def test_a_stored_tuning_file_still_chooses_a_kernel(tmp_path):
    """Its choice is also the cost model's, so another in its place shows that the file decides."""
    model, options = DATA / "torchscript_matmul_nd.onnx", {"target": "cortex-m4"}
    tuned = converter.convert(model, tuning=DATA / "tuning_format_1.json", **options)
    assert "holds 1 of 1 choices" in tuned.summary
    (tmp_path / "other.json").write_text((DATA / "tuning_format_1.json").read_text().replace("4x5", "4x3"))
    assert untraced(tuned.files()) != untraced(
        converter.convert(model, tuning=tmp_path / "other.json", **options).files()
    )
