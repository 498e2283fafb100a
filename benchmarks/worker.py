"""One rival with one model, in a process of its own: `python -m benchmarks.worker RIVAL FOLDER`.

It answers in lines of JSON: first why it cannot take part, or null; then the nanoseconds of a call, and of an empty
call, for each number of seconds that it reads.
"""

import json
import os
import sys
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.clock import best_ns
from benchmarks.runtimes import RUNTIMES, Arrays, Ready

# Rivals approximate and round in their own ways, so these are far looser than what our own code is held to.
FLOAT_TOLERANCE = 1e-3  # of the output's peak
INTEGER_TOLERANCE = 8  # quantization steps


def prepare(rival: str, folder: Path) -> tuple[Ready, Ready]:
    """The model, once its outputs are known to be right, and a model that does nothing."""
    model = next(folder.glob("source.*"))
    feed, expected = dict(np.load(folder / "feed.npz")), dict(np.load(folder / "expected.npz"))
    if model.suffix == ".onnx" and rival != "onnxruntime":
        feed = _pin_shapes(model, feed, expected)
    elif rival == "IREE":
        _pin_batch(model)
    else:
        feed |= dict(np.load(folder / "fixed.npz"))
    ready = RUNTIMES[rival](model, feed, expected)
    for got, wanted in zip(ready.outputs, expected.values(), strict=True):
        _compare(got, wanted)
    if model.suffix == ".tflite" and rival == "LiteRT":
        return ready, RUNTIMES[rival](folder / "empty.tflite", {"x": np.zeros(1, np.float32)}, {})
    return ready, RUNTIMES[rival](*_empty(rival, folder, len(feed), len(expected)))


def _compare(got: Any, wanted: Any) -> None:
    gap = np.abs(got.reshape(wanted.shape).astype(float) - wanted).max()
    peak = np.abs(wanted.astype(float)).max()
    if not gap <= (FLOAT_TOLERANCE * peak if wanted.dtype.kind == "f" else INTEGER_TOLERANCE):
        raise ValueError(f"wrong output, off by {gap:.3g} where the peak is {peak:.3g}")


def _pin_shapes(path: Path, feed: Arrays, expected: Arrays) -> Arrays:
    """Tells a compiler all that ours is told: every size, and the fixed inputs. Gives the feed in the file's order."""
    import onnx

    model = onnx.load(path)
    graph, fixed = model.graph, dict(np.load(path.with_name("fixed.npz")))
    graph.initializer.extend(onnx.numpy_helper.from_array(value, name) for name, value in fixed.items())
    for ports, arrays in ((graph.input, feed), (graph.output, expected)):
        kept = [(port.name, port.type.tensor_type.elem_type) for port in ports if port.name in arrays]
        del ports[:]
        ports.extend(onnx.helper.make_tensor_value_info(name, kind, arrays[name].shape) for name, kind in kept)
    del graph.value_info[:]
    onnx.save(model, path)
    return {port.name: feed[port.name] for port in graph.input}


def _pin_batch(path: Path) -> None:
    """Without its signature, a TFLite tensor has the fixed shape that LiteRT runs."""
    import flatbuffers
    from ai_edge_litert import schema_py_generated as schema

    model, builder = schema.ModelT.InitFromPackedBuf(path.read_bytes(), 0), flatbuffers.Builder()
    for graph in model.subgraphs:
        for tensor in graph.tensors:
            tensor.shapeSignature = None
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    path.write_bytes(builder.Output())


def _empty(rival: str, folder: Path, inputs: int, outputs: int) -> tuple[Path, Arrays, Arrays]:
    """It has as many ports as the real model, as Python pays for each. The compilers skip their slow importers."""
    feed = {f"x{index}": np.zeros(1, np.float32) for index in range(inputs)}
    results = {f"y{index}": np.zeros(1, np.float32) for index in range(outputs)}
    if rival == "emx-onnx-cgen":
        (path := folder / "empty.c").write_text("void model() {}")
    elif rival == "IREE":
        arguments, types = ", ".join(f"%{name}: tensor<1xf32>" for name in feed), ", ".join(["tensor<1xf32>"] * outputs)
        body = f"return {', '.join(['%x0'] * outputs)} : {types}"
        (path := folder / "empty.mlir").write_text(f"func.func @main({arguments}) -> ({types}) {{ {body} }}")
    else:
        from onnx import helper, save

        ins, outs = ([helper.make_tensor_value_info(name, 1, [1]) for name in names] for names in (feed, results))
        graph = helper.make_graph([helper.make_node("Identity", ["x0"], [y]) for y in results], "empty", ins, outs)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)
        save(model, path := folder / "empty.onnx")
    return path, feed, results


def main() -> None:
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # what a runtime prints is no answer
    try:
        sides = prepare(sys.argv[1], Path(sys.argv[2]))
    except Exception as error:  # each rival has exceptions of its own
        message = str(error).split("Stack backtrace")[0]  # a backtrace holds this machine's paths
        print(json.dumps(" ".join(message.split()) or type(error).__name__), file=answers)
        return
    print("null", file=answers)
    for line in sys.stdin:
        seconds = float(line)
        times = [best_ns(side.call, share) for side, share in zip(sides, (seconds, seconds / 5), strict=True)]
        print(json.dumps(times), file=answers)


if __name__ == "__main__":
    main()
