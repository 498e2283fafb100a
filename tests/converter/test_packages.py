"""--package: each example builds and runs against a stand-in for its SDK, whose own tools accept the manifest."""

import configparser
import json
import os
import re
import subprocess
import zipfile
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import converter
from codegen import program
from converter.artifacts import files
from converter.artifacts.packages.ecosystems import ECOSYSTEMS
from converter.options import SCHEMA
from tests.converter.random_models import make_model, needs, onnxruntime_outputs

STAND_INS = Path(__file__).parent / "stand_ins"
FLAGS = ["-Wall", "-Wextra", "-Werror", "-Wdouble-promotion", "-DTOSA_QUIET"]
TARGETS = {"arduino": "nrf52840", "platformio": "esp32s3", "zephyr": "stm32h7", "esp-idf": "esp32p4"}
TARGETS |= {"pico-sdk": "rp2350", "cmsis-pack": "cortex-m4"}
SHAPES = {"w": (70, 71), "bias": (71,), "v": (71, 67)}
RNG = np.random.default_rng(0)
NET = make_model(
    [
        helper.make_node("Gemm", ["x", "w", "bias"], ["sums"]),
        helper.make_node("Tanh", ["sums"], ["hidden"]),
        helper.make_node("MatMul", ["hidden", "v"], ["y */"]),
    ],
    {"x": [1, 70]},
    {"y */": [1, 67]},
    [numpy_helper.from_array(RNG.normal(size=shape).astype("f") / 8, name) for name, shape in SHAPES.items()],
)
CALLER = """extern function twice(x: float) returns (y: float);
node main(x: float) returns (y: float) let y = twice(x + 1.5); tel"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def packaged(kind, source=NET, **options):
    return converter.convert(source, **{"name": "net", "package": kind, "target": TARGETS[kind]} | options)


def tree(root):
    return {path.relative_to(root).as_posix(): path.read_bytes() for path in Path(root).rglob("*") if path.is_file()}


def call(*command, **environment):
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | environment, timeout=120)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def by_cmake(example):
    places = dict.fromkeys(("ZEPHYR_BASE", "IDF_PATH", "PICO_SDK_PATH"), str(STAND_INS))
    options = [f"-DCMAKE_C_FLAGS={' '.join(FLAGS)}", "-DCMAKE_EXPORT_COMPILE_COMMANDS=1"]
    options += [f"-DCMAKE_{language}_COMPILER_FORCED=1" for language in ("C", "CXX")]
    call("cmake", "-S", example, "-B", "build", *options, **places)
    call("cmake", "--build", "build", CPATH=str(STAND_INS))
    commands = json.loads(Path("build/compile_commands.json").read_text())
    (model,) = [item["command"] for item in commands if item["file"].endswith("/net.c")]
    assert re.findall(r" -O\w", model)[-1] == " -O2"
    return call("build/net_example")


def by_hand(root, sources):
    """Everything in src/ and in the example is compiled, as Arduino and PlatformIO do."""
    words = [word for path in sources for word in ("-x", "c" if path.suffix == ".c" else "c++", path)]
    call("gcc", "-Os", *FLAGS, "-I", STAND_INS, "-I", root / "src", *words, "-lm", "-o", "example")
    return call("./example")


def shown(conversion):
    """What the example prints, by label."""
    root = Path("my library")
    conversion.save(root)
    example = root / conversion.manifest["package"]["example"]
    if (example / "CMakeLists.txt").exists():
        text = by_cmake(example)
    elif conversion.options.package == "cmsis-pack":
        with zipfile.ZipFile(root / "tosa-convert.net.1.0.0.pack") as archive:
            archive.extractall("pack")
        listed = ElementTree.parse("pack/tosa-convert.net.pdsc").iterfind(".//file[@category='sourceC']")
        Path("main.c").write_text("void net_example(void); int main(void) { net_example(); }")
        text = by_hand(Path("pack"), [Path("main.c"), *(Path("pack", file.get("name")) for file in listed)])
    else:
        text = by_hand(root, [path for path in root.rglob("*") if path.suffix in (".c", ".cpp", ".ino")])
    return {label: float(value) for label, value in (line.split(": ") for line in text.splitlines())}


def assert_shows_the_model(printed, tolerance):
    (expected,) = onnxruntime_outputs(NET, {"x": np.zeros((1, 70), "f")})
    np.testing.assert_allclose([printed[f"output0[{i}]"] for i in range(10)], expected[0, :10], atol=tolerance)


def test_the_option_lists_every_ecosystem():
    assert re.findall(r'"(.+?)"', SCHEMA["package"].kind.wanted) == list(ECOSYSTEMS) == list(TARGETS)


@needs("gcc", "g++", "cmake", "make")
@pytest.mark.parametrize("kind", TARGETS)
def test_the_example_runs_the_model(kind, monkeypatch):
    monkeypatch.setattr(program, "FILE_BYTES", 18_000)
    conversion = packaged(kind, self_test=True, emit=["c", "lus"], strict=True)
    printed = shown(conversion)
    assert printed["self-test, where 0 is a pass"] == 0
    assert_shows_the_model(printed, 2e-5)
    written, manifest = tree("my library"), conversion.manifest
    assert sorted(manifest["files"]) == sorted(written) and json.loads(written["net.json"]) == manifest
    assert set(manifest["sources"]) == {path for path in written if re.fullmatch(r"src/.*\.c", path)}
    assert "src/net_weights0.c" in written and "net.lus" in written


@needs("gcc")
def test_an_example_on_the_desktop_shows_real_values_for_integer_ports():
    data = np.random.default_rng(1).uniform(-0.2, 1, (64, 1, 70)).astype("f")
    conversion = packaged("platformio", target="host", quantize="int8", calibration=data, integer_ports=True)
    assert conversion.manifest["inputs"][0]["zero_point"] != 0
    assert_shows_the_model(shown(conversion), 0.03)
    assert conversion.manifest["target"] == "generic" and "--target" in conversion.manifest["warnings"][0]
    assert b"platform = native" in conversion.files()["examples/basic/platformio.ini"]
    assert converter.check(conversion).passed


@needs("gcc", "g++", "cmake", "make")
@pytest.mark.parametrize("kind", ["arduino", "zephyr"])
def test_the_example_gets_the_files_to_link(kind):
    Path("caller.lus").write_text(CALLER)
    Path("my f.c").write_text('#include "net.h"\nvoid twice(const float *x, float *y) { *y = 2 * *x; }')
    assert "define twice" in packaged(kind, "caller.lus").warnings[0]
    assert shown(packaged(kind, "caller.lus", link="my f.c", strict=True))["output0[0]"] == 3


@needs("gcc")
def test_a_board_with_a_narrow_int_is_stopped():
    packaged("arduino").save("out")
    command = ["gcc", "-fsyntax-only", "-U__INT_MAX__", "-D__INT_MAX__=32767", "out/src/net.c"]
    assert "needs a board with a 32-bit processor" in subprocess.run(command, capture_output=True, text=True).stderr


LONG = "Net__" + "x" * 120


@pytest.mark.parametrize("name", ["N", LONG])
def test_platformio_reads_its_own_manifest_and_arduinos(name):
    pytest.importorskip("platformio")
    from platformio.package.manifest.parser import ManifestParserFactory
    from platformio.package.manifest.schema import ManifestSchema

    for kind, pattern in (("platformio", "[a-z](-?[a-z]){0,49}"), ("arduino", r"N\w{0,62}")):
        for version in ("1.0.0", "2.10.0"):
            packaged(kind, name=name, package_version=version).save(kind)
        manifest = ManifestSchema().load_manifest(ManifestParserFactory.new_from_dir(kind).as_dict())
        assert re.fullmatch(pattern, manifest["name"]) and len(manifest["examples"]) == 1
        assert (manifest["version"], manifest["headers"]) == ("2.10.0", [f"{name}.h"])
    (project := configparser.ConfigParser()).read("platformio/examples/basic/platformio.ini")
    assert project["env:example"]["board"] == "esp32-s3-devkitc-1"


def test_the_component_manager_reads_its_manifest():
    manager = pytest.importorskip("idf_component_tools.manager")
    packaged("esp-idf", package_version="0.3.1").save("net")
    found = manager.ManifestManager(Path("net/idf_component.yml"), "net").validate()
    assert not found.validation_errors and str(found.load().version) == "0.3.1"
    assert 'CONFIG_IDF_TARGET="esp32p4"' in Path("net/examples/basic/sdkconfig.defaults").read_text()


@pytest.mark.parametrize(("target", "fpu"), [("nrf52840", "y"), ("cortex-m4-nofpu", "n")])
def test_kconfig_turns_on_what_the_code_needs(target, fpu):
    kconfiglib, yaml = pytest.importorskip("kconfiglib"), pytest.importorskip("ruamel.yaml")
    packaged("zephyr", target=target).save("net")
    build = yaml.YAML(typ="safe").load(Path("net/zephyr/module.yml"))["build"]
    symbols = {"FPU": "bool", "REQUIRES_FULL_LIBC": "bool", "REQUIRES_FLOAT_PRINTF": "bool", "MAIN_STACK_SIZE": "int"}
    kernel = "".join(f'config {name}\n\t{type} "{name}"\n' for name, type in symbols.items())
    Path("Kconfig").write_text(f'{kernel}source "net/{build["kconfig"]}"\n')
    config = kconfiglib.Kconfig()
    config.load_config("net/samples/basic/prj.conf")
    assert not config.warnings and not config.missing_syms and Path("net", build["cmake"], "CMakeLists.txt").exists()
    assert [config.syms[name].str_value for name in ("NET_MODEL", "REQUIRES_FULL_LIBC", "FPU")] == ["y", "y", fpu]


@pytest.mark.parametrize(
    ("kind", "words", "message"),
    [
        ("pico-sdk", ["--target", "cortex-m4"], "rp2040"),
        ("esp-idf", ["--target", "rp2040"], "esp32s3"),
        ("pico-sdk", ["--target", "stm32u5"], "rp2040"),
        ("esp-idf", ["--target", "rp2350-riscv"], "esp32s3"),
        ("platformio", ["--name", "Library"], "another --name"),
        ("cmsis-pack", ["--target", "esp32"], "an Arm chip"),
        ("arduino", ["--target", "x86-64-v3"], "does not build"),
        ("zephyr", ["--emit", "obj"], "Add --emit c"),
        ("zephyr", ["--threads", "2"], "--threads"),
        ("arduino", ["--name", "Arduino"], "another --name"),
        ("arduino", ["--package-version", "1.02.0"], "three numbers"),
        ("mbed", [], "not one of"),
    ],
)
def test_what_the_sdk_could_not_build_is_wrong_usage(kind, words, message, run):
    onnx.save(NET, "net.onnx")
    status, _, errors = run("net.onnx", "--package", kind, *words)
    assert status == 2 and message in errors and not Path("net").exists()


def test_converting_again_keeps_the_users_work(run):
    onnx.save(NET, "net.onnx")
    packaged("arduino", self_test=True).save("out")
    mine = {"examples/Basic/Basic.ino": b"my sketch", "src/extra.c": b"my code"}
    mine["library.properties"] = Path("out/library.properties").read_bytes().replace(b"url=", b"url=mine")
    for path, content in mine.items():
        Path("out", path).write_bytes(content)
    words = ["net.onnx", "--package", "arduino", "--target", "rp2040", "-o", "out", "--depfile", "out/net.d"]
    status, out, _ = run(*words)
    assert status == 0 and re.search("Kept .*Basic.ino, .*library.properties", out)
    before = tree("out")
    assert before.items() >= mine.items() and "src/net_self_test.c" not in before
    assert b"out/src/net.c" in before["net.d"] and b"Basic.ino" not in before["net.d"]
    status, _, errors = run(*words, "--package-version", "1.1.0")
    assert status == 1 and "library.properties was edited" in errors and tree("out") == before
    converter.convert(NET, name="net").save("out")
    assert set(tree("out")) == {*mine, "net.c", "net.h", "net.json", "net.d"}


def test_an_edited_example_is_not_kept_for_other_ports():
    packaged("arduino").save("out")
    Path("out/examples/Basic/Basic.ino").write_text("my sketch, with arrays of floats")
    before, samples = tree("out"), np.random.default_rng(0).normal(size=(9, 1, 70)).astype("f")
    with pytest.raises(converter.Refusal, match="ports have other types"):
        packaged("arduino", quantize="int8", calibration=samples, integer_ports=True).save("out")
    assert tree("out") == before


def test_a_pack_holds_the_edited_description():
    packaged("cmsis-pack").save("out")
    (description,) = Path("out").glob("*.pdsc")
    description.write_bytes(edited := description.read_bytes().replace(b"<url />", b"<url>mine</url>"))
    packaged("cmsis-pack").save("out")
    with zipfile.ZipFile(next(Path("out").glob("*.pack"))) as pack:
        assert b"mine" in edited and pack.read(description.name) == edited == description.read_bytes()


def test_another_layout_leaves_nothing_of_the_former():
    for kind in ("cmsis-pack", "zephyr", "esp-idf", None, "pico-sdk"):
        conversion = converter.convert(NET, name="net", package=kind)
        for path, content in tree("out").items():
            if path.endswith(".txt"):
                Path("out", path).write_bytes(content.replace(b"\n", b"\r\n"))
        conversion.save("out")
        assert tree("out") == conversion.files() and all(any(x.iterdir()) for x in Path("out").rglob("*") if x.is_dir())


@pytest.mark.parametrize("path", ["CMakeLists.txt", "src/net.c"])
def test_a_projects_own_file_is_not_replaced(path):
    Path("out/src").mkdir(parents=True)
    Path("out", path).write_text("mine")
    with pytest.raises(converter.Refusal, match="folder of its own"):
        packaged("zephyr").save("out")
    assert tree("out") == {path: b"mine"}


def test_a_record_reaches_nothing_outside_its_folder():
    conversion = packaged("zephyr")
    conversion.save("out")
    conversion.save("other")
    record, before = conversion.manifest, tree("other")
    Path("out/link").symlink_to("../other")
    digest = record["package"]["sha256"]["CMakeLists.txt"]
    for prefix in ("../other", "link", Path("other").resolve()):
        record["package"]["sha256"][f"{prefix}/CMakeLists.txt"] = digest
    Path("out/net.json").write_text(json.dumps(record))
    conversion.save("out")
    assert tree("other") == before


def test_a_failed_write_leaves_no_file_and_no_folder(monkeypatch):
    packaged("arduino").save("out")
    before, paths, real = tree("out"), set(Path("out").rglob("*")), os.replace

    def replace(source, destination):
        if Path(source).parts[-2:] == ("new", "net.json"):
            raise OSError(28, "No space left on device")
        real(source, destination)

    monkeypatch.setattr(files.os, "replace", replace)
    for place in ("out", "fresh/out"):
        with pytest.raises(converter.Refusal, match="No space"):
            packaged("zephyr").save(place)
    assert tree("out") == before and set(Path("out").rglob("*")) == paths and not Path("fresh").exists()
