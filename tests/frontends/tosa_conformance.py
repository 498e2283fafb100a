"""Has Arm's tools generate tests, runs them through compiled code, and has Arm's verifier judge the results.

python -m tests.frontends.tosa_conformance FOLDER [PATTERN]     the broad set, or its tests that match
"""

import json
import re
import subprocess
import sys
from collections import Counter
from functools import cache
from pathlib import Path

import numpy as np

import converter
from converter.execution.loading import compile_c
from converter.validation.references.tosa_tools import find_tool
from midlevel_tosa.standard.operators import OPERATORS

# Arm generates no tests for the rest.
GENERATED = sorted(name for name in OPERATORS if not name.startswith(("variable", "custom")))
# Tests of float sums are only generated with about a thousand results or more.
SUMS = ["avg_pool2d", "matmul", "reduce_sum", "transpose_conv2d"]
LARGE = "--target-dtype fp32 --tensor-dim-range 9,24"
TRANSFORMS, TRANSFORMED = ["fft2d", "rfft2d"], "--target-shape 8,16,16 --target-shape 2,8,128 --maximum-tests 6"
SMALLEST = "--tensor-dim-range 1,5 --max-conv-padding 1 --max-pooling-kernel 2"
_SETTINGS = (
    "--tosa-version 1.0.2 --profile tosa-pro-int tosa-pro-fp "
    "--extension tosa-ext-int16 tosa-ext-doubleround tosa-ext-fft tosa-ext-controlflow tosa-ext-variable "
    "--target-dtype bool int8 int16 int32 int48 fp32 shape "
    "--test-selection-criteria default --max-resize-output-dim 40 --max-conv-dilation 2 --max-conv-stride 2"
)


@cache
def package():
    """The package's folder. Its programs start far sooner than the scripts that wrap them."""
    return next(find_tool("tosa_verify").resolve().parents[1].glob("lib/*/site-packages/tosa_tools"))


def tool(name, *arguments):
    return subprocess.run([package() / "bin" / name, *map(str, arguments)], capture_output=True, text=True)


def generate(folder, operators, options):
    library = package() / "tosa_reference_model" / "libtosa_reference_generate_lib.so"
    command = [find_tool("tosa_verif_build_tests"), *f"{_SETTINGS} {options}".split(), "--generate-lib-path", library]
    subprocess.run([*command, "--filter", f"({'|'.join(operators)})$", "-o", folder], check=True, capture_output=True)
    return tests_in(folder)


def tests_in(folder):
    return sorted(path.parent for path in Path(folder).glob("*/*/desc.json"))


def has_fp16(test):
    return "FP16" in description(test)["test_details"]["output_types"] and not description(test)["expected_failure"]


def is_refused(test):
    """The negative tests, and the casts to float16 that the generator's options cannot leave out."""
    return description(test)["expected_failure"] or has_fp16(test)


def description(test):
    return json.loads((test / "desc.json").read_text())


def as_text(test, *options):
    """The test's graph as Arm's tools print it."""
    path = test / "test.mlir"
    tool("tosa-translate", "--deserialize", test / "test.tosa", "-o", path)
    assert not tool("tosa-opt", path, *options, "-o", test / "printed.mlir").returncode
    return test / "printed.mlir"


def failure(test, back_end="llvm", source=None):
    """What is wrong with our handling of the test, if anything."""
    desc = description(test)
    try:
        conversion = converter.convert(source or test / "test.tosa", emit=[back_end])
    except converter.Refusal as refusal:
        return None if is_refused(test) else f"refused: {refusal}"
    if is_refused(test):
        return "accepted"
    model = compile_c(conversion) if back_end == "c" else conversion.load()
    files = dict(zip(desc["ifm_name"], desc["ifm_file"], strict=True))
    model.poison()
    results = model.step(*(_stored(test / files[x.port.name], x.type) for x in model.inputs))
    ours = {x.port.name: result for x, result in zip(model.outputs, results, strict=True)}
    bounded = desc["test_requirements"].get("bounds_file_required")
    done = tool("tosa_reference_model", "--test_desc", test / "desc.json", "--precise_mode=1")
    if done.returncode:
        return f"no reference: {done.stderr[:200]}"
    for name, file in zip(desc["ofm_name"], desc["ofm_file"], strict=True):
        expected = np.load(test / file)
        if expected.dtype.kind != "f":
            if not np.array_equal(expected, ours[name]):
                return f"{name} differs"
            continue
        np.save(test / "ours.npy", ours[name])
        options = ["--imp_result_file", test / "ours.npy", "--ref_result_file", test / file, "--ofm_name", name]
        options += ["--bnd_result_file", test / f"bounds_{file}"] if bounded else []
        if (done := tool("tosa_verify", "--test_desc", test / "desc.json", *options)).returncode:
            return f"{name} is out of bounds: {' '.join((done.stderr + done.stdout).split())[:300]}"
    return None


def _stored(path, type):
    return np.load(path).astype(type.dtype).reshape(type.shape)


def main(folder, pattern=""):
    if not Path(folder).exists():
        generate(folder, GENERATED, "--test-type both --maximum-tests 2 --tensor-dim-range 1,7")
        generate(folder, SUMS, f"--maximum-tests 2 {LARGE}")
        generate(folder, TRANSFORMS, TRANSFORMED)
    counts = Counter()
    for i, test in enumerate(tests_in(folder)):
        if re.match(pattern, test.name):
            for way in ["refused"] if is_refused(test) else ["llvm", "c"][: 1 + (i % 8 == 0)]:
                problem = failure(test, "c" if way == "c" else "llvm")
                counts[way + " fp16" * has_fp16(test), "failed" if problem else "passed"] += 1
                if problem:
                    print(test.name, way, problem, flush=True)
    print(dict(counts))
    return any(outcome == "failed" for _, outcome in counts)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
