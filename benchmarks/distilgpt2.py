"""A language model, exported for whole sequences and streamed, beside onnxruntime on an export with a cache."""

import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import building
from midlevel_tosa.ir import Array

TITLE = "DistilGPT2"
CONTEXT, NEW_TOKENS, ROUNDS = 256, 50, 5
_PROMPT = "The history of the city began when"


def make(folder: Path) -> None:
    """Both exports, and the tokens that PyTorch picks greedily."""
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer, DynamicCache

    name = "distilbert/distilgpt2"
    model, ids = AutoModelForCausalLM.from_pretrained(name), AutoTokenizer.from_pretrained(name)(_PROMPT).input_ids
    ids, config = torch.tensor([ids]), model.config

    def whole(ids: Any) -> Any:
        return model(input_ids=ids, use_cache=False).logits

    def step(ids: Any, past: list[Any]) -> Any:
        cache = DynamicCache()
        for layer in range(config.n_layer):
            cache.update(past[2 * layer], past[2 * layer + 1], layer)
        logits = model(input_ids=ids, past_key_values=cache, use_cache=True).logits
        return logits, *(x for layer in cache.layers for x in (layer.keys, layer.values))

    def export(forward: Callable[..., Any], inputs: tuple[Any, ...], shapes: tuple[Any, ...]) -> None:
        module = torch.nn.Module()
        module.model, module.forward = model, forward
        torch.onnx.export(module.eval(), inputs, folder / f"{forward.__name__}.onnx", dynamic_shapes=shapes)

    folder.mkdir(parents=True, exist_ok=True)
    free, shape = torch.export.Dim.DYNAMIC, (1, config.n_head, 5, config.n_embd // config.n_head)
    past = [torch.zeros(shape) for _ in range(2 * config.n_layer)]
    export(whole, (ids,), ({1: free},))
    export(step, (ids[:, :1], past), ({}, [{2: free}] * len(past)))
    tokens = ids
    for _ in range(NEW_TOKENS):
        tokens = torch.cat([tokens, whole(tokens)[:, -1:].argmax(-1)], 1)
    np.save(folder / "tokens.npy", tokens[0].numpy())


def measure(folder: Path) -> dict[str, Any]:
    if not (folder / "tokens.npy").exists():
        subprocess.run([sys.executable, "-m", "benchmarks.distilgpt2", folder], check=True)
    built = building.build(folder / "whole.onnx", "--streaming", "--max-context", str(CONTEXT))
    expected = np.load(folder / "tokens.npy").tolist()
    sides = {"C": _ours(built), "onnxruntime": _theirs(folder / "step.onnx")}
    times = dict.fromkeys(sides, float("inf"))
    for _ in range(ROUNDS):
        for name, start in sides.items():
            step, tokens, begun = start(), expected[:-NEW_TOKENS], time.process_time_ns()
            for position in range(len(expected) - 1):
                best = int(step(tokens[position]).argmax())
                tokens += [best] * (position == len(tokens) - 1)
            times[name] = min(times[name], (time.process_time_ns() - begun) / (len(expected) - 1))
            if tokens != expected:
                raise SystemExit(f"{TITLE}: {name} picks other tokens than PyTorch")
    return {"ns": times, "steps": built.steps}


def _ours(built: building.Built) -> Callable[[], Callable[[int], Array]]:
    arrays = *built.memory(), np.zeros(1, np.int64), np.zeros(built.manifest["outputs"][0]["shape"], np.float32)
    pointers = building.pointers(*arrays)

    def step(token: int) -> Array:
        arrays[2][0] = token
        built.code.m_step(*pointers)
        return arrays[3]

    def start() -> Callable[[int], Array]:
        built.code.m_reset(pointers[0])
        return step

    return start


def _theirs(model: Path) -> Callable[[], Callable[[int], Array]]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model, options)
    ports = session.get_inputs()

    def start() -> Callable[[int], Array]:
        past = [np.zeros((*port.shape[:2], 0, port.shape[3]), np.float32) for port in ports[1:]]

        def step(token: int) -> Array:
            feed = {port.name: x for port, x in zip(ports, [np.array([[token]]), *past], strict=True)}
            logits, *past[:] = session.run(None, feed)
            return np.asarray(logits)

        return step

    return start


if __name__ == "__main__":
    make(Path(sys.argv[1]))
