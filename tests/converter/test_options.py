"""One schema serves the command line, `convert`, zoo manifests and Lustre's imports."""

import inspect
import re
import subprocess
import sys
from pathlib import Path

import pytest

import converter
from converter import cli
from converter.options import SCHEMA, Options, Place, UsageError
from converter.zoo.manifest import read_manifest

MODEL = Path(__file__).parents[1] / "data/keras3_lstm.onnx"
MODEL_PARAMETERS = ["path_or_model", "example_inputs", "dynamic_shapes"]


def manifest(folder, options):
    (folder / "zoo.toml").write_text(f'format = 1\n[[model]]\nname = "m"\npath = "m.onnx"\noptions = {{ {options} }}')
    return read_manifest(folder / "zoo.toml")


@pytest.mark.parametrize("command", [[], ["check"], ["run"], ["bench"], ["inspect"]])
def test_every_option_is_a_flag_of_every_command(command, capsys):
    with pytest.raises(SystemExit):
        cli.main([*command, "--help"])
    assert {option.flag for option in SCHEMA.values()} <= set(re.findall(r"(?m)^  (--[\w-]+)", capsys.readouterr().out))


def test_every_option_is_a_documented_keyword():
    assert list(inspect.signature(converter.convert).parameters) == [*MODEL_PARAMETERS, *SCHEMA]
    assert all(f" {name}: " in converter.convert.__doc__ for name in SCHEMA)
    with pytest.raises(TypeError, match="streming"):
        converter.convert(MODEL, streming=True)


def test_the_defaults_of_the_signature_change_nothing():
    keywords = [*inspect.signature(converter.convert).parameters.values()][len(MODEL_PARAMETERS) :]
    assert Options().updated({keyword.name: keyword.default for keyword in keywords}) == Options()


def test_what_an_import_takes_a_manifest_takes_too():
    assert all(Place.ZOO in option.places for option in SCHEMA.values() if Place.IMPORT in option.places)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ('streaming = "yes"', "streaming cannot be 'yes'. Give true or false."),
        ("max_latency = 0", "max_latency cannot be 0"),
        ("threads = 99", "from 1 to 64"),
        ('max_ram = "lots"', "a size such as"),
        ('weights = "int4"', '"float32", "float16", "int8"'),
        ("input_shape = { x = [1, 0] }", "positive dimensions"),
        ('target = "generic"', "unknown key 'target'"),
    ],
)
def test_a_manifest_s_options_are_checked_when_it_is_read(options, message, tmp_path):
    with pytest.raises(UsageError, match=rf"model\[m\]\.options: .*{re.escape(message)}"):
        manifest(tmp_path, options)


def test_help_loads_nothing_of_the_compiler():
    code = "import sys; from converter import cli; print({'numpy', 'llvmlite', 'pydantic'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
