"""ONNX's own node tests, run through compiled code.

    python -m tests.frontends.onnx_suite [PATTERN] [--interpret] [--new] [--update]

The cases are those on float32, integer and bool tensors that onnxruntime passes, under each case's own tolerance.
"""

import argparse
import functools
import os
import pickle
import re
import sys
import warnings
import zlib
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, numpy_helper

import converter
import frontends
from frontends.options import ImportOptions
from tests.frontends import onnx_support

PASSES = Path(__file__).with_name("onnx_suite_passes.txt")
CACHE = Path(__file__).parents[2] / "build" / "onnx-suite"
TYPES = {TensorProto.FLOAT, TensorProto.BOOL} | {
    getattr(TensorProto, f"{sign}INT{bits}") for sign in ("", "U") for bits in (8, 16, 32, 64)
}
# The positions of the inputs that decide a shape, an axis or a mode. They become constants.
SHAPE_LIKE = {
    "AffineGrid": [1],
    "BlackmanWindow": [0],
    "CenterCropPad": [1],
    "Col2Im": [1, 2],
    "ConstantOfShape": [0],
    "CumProd": [1],
    "CumSum": [1],
    "DFT": [1, 2],
    "Dropout": [1, 2],
    "Expand": [1],
    "HammingWindow": [0],
    "HannWindow": [0],
    "MaxUnpool": [2],
    "MelWeightMatrix": [0, 1, 2, 3, 4],
    "OneHot": [1],
    "Pad": [1, 3],
    "Range": [0, 1, 2],
    "Reduce": [1],
    "Reshape": [1],
    "Resize": [1, 2, 3],
    "STFT": [1, 3],
    "Slice": [1, 2, 3, 4],
    "Split": [1],
    "Squeeze": [1],
    "Tile": [1],
    "TopK": [1],
    "Unsqueeze": [1],
    "Upsample": [1],
}


@dataclass
class Case:
    name: str
    content: bytes
    feeds: dict
    expected: list
    rtol: float
    atol: float

    @property
    def model(self):
        return onnx.load_model_from_string(self.content)

    def compare(self, results):
        for result, wanted in zip(results, self.expected, strict=True):
            assert result.dtype == wanted.dtype, f"{result.dtype} is not {wanted.dtype}"
            assert result.shape == wanted.shape, f"{result.shape} is not {wanted.shape}"
            if wanted.dtype.kind == "f":
                np.testing.assert_allclose(result, wanted, rtol=self.rtol, atol=self.atol)
            else:
                np.testing.assert_array_equal(result, wanted)


def _array(value):
    return numpy_helper.to_array(value) if isinstance(value, TensorProto) else np.asarray(value)


def _prepared(test, original):
    """`original` is the one node that the test is about. A test of its expanded body has the same inputs."""
    model = onnx.load_model_from_string(test.model.SerializeToString())
    graph, (inputs, outputs) = model.graph, test.data_sets[0]
    if any(port.type.tensor_type.elem_type not in TYPES for port in (*graph.input, *graph.output)):
        return None
    positions = SHAPE_LIKE.get("Reduce" if original.op_type.startswith("Reduce") else original.op_type, [])
    fixed = {name for position, name in enumerate(original.input) if position in positions}
    feeds = {port.name: _array(value) for port, value in zip(graph.input, inputs, strict=True)}
    for port in [port for port in graph.input if port.name in fixed]:
        graph.initializer.append(numpy_helper.from_array(feeds.pop(port.name), port.name))
        graph.input.remove(port)
    return Case(test.name, model.SerializeToString(), feeds, list(map(_array, outputs)), test.rtol, test.atol)


def _onnxruntime_passes(case):
    try:
        case.compare(onnx_support.reference(case.model, case.feeds))
    except Exception:  # its errors share no base class
        return False
    return True


def _collect():
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        tests = {test.name: test for test in collect_testcases(None)}
    originals = {name: tests.get(name.split("_expanded")[0], test).model.graph.node[0] for name, test in tests.items()}
    prepared = (_prepared(tests[name], originals[name]) for name in sorted(tests))
    return [vars(case) for case in prepared if case and _onnxruntime_passes(case)]


@functools.cache
def cases():
    """By name. ONNX takes half a minute to generate them, so they are kept on disk."""
    rules = zlib.crc32(repr((sorted(TYPES), SHAPE_LIKE)).encode())
    path = CACHE / f"{onnx.__version__}-{onnxruntime.__version__}-{np.__version__}-{rules:08x}.pickle"
    if not path.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(f".{os.getpid()}")
        partial.write_bytes(pickle.dumps(_collect()))
        partial.replace(path)
    return {fields["name"]: Case(**fields) for fields in pickle.loads(path.read_bytes())}


def run(case, interpret=False):
    """Returns if the case passes. Raises a Refusal if it is refused, and anything else if it is wrong."""
    if interpret:
        shapes = {name: array.shape for name, array in case.feeds.items()}
        model = frontends.load(case.model, ImportOptions(input_shapes=shapes))
        results = onnx_support.execute(model, [case.feeds[port.name] for port in model.inputs])
    else:
        results = onnx_support.compiled(case.model, case.feeds)
    case.compare(results)


def outcome(case, interpret=False):
    try:
        run(case, interpret)
    except (converter.Refusal, converter.UsageError) as refusal:
        return "refused", str(refusal)
    except Exception as error:
        return "wrong" if isinstance(error, AssertionError) else "crashed", " ".join(repr(error).split())[:300]
    return "passed", ""


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression, searched for in the names")
    parser.add_argument("--interpret", action="store_true", help="use the interpreter, which is faster")
    parser.add_argument("--new", action="store_true", help="leave out the cases that are listed as passing")
    parser.add_argument("--update", action="store_true", help=f"write the outcomes to {PASSES.name}")
    arguments = parser.parse_args()
    if arguments.update and arguments.interpret:
        parser.error("only compiled code counts as a pass")
    listed, counts = set(PASSES.read_text().split()), Counter()
    outcomes = {}
    for name, case in cases().items():
        if re.search(arguments.pattern, name) and not (arguments.new and name in listed):
            outcomes[name], detail = outcome(case, arguments.interpret)
            counts[outcomes[name]] += 1
            if outcomes[name] != "passed":
                print(f"{outcomes[name]:8}{name}: {detail}", flush=True)
    if arguments.update:
        passes = (listed - set(outcomes)) | {name for name, result in outcomes.items() if result == "passed"}
        PASSES.write_text("".join(f"{name}\n" for name in sorted(passes & set(cases()))))
    print(f"{counts.total()} cases:", ", ".join(f"{count} {result}" for result, count in counts.most_common()))
    return int(bool(counts["wrong"] or counts["crashed"]))


if __name__ == "__main__":
    sys.exit(main())
