"""Damaged files end in a conversion or a refusal. `python -m tests.frontends.test_mutations 2000` is the full run."""

import faulthandler
import json
import os
import random
import resource
import shutil
import subprocess
import sys
import tempfile
import traceback
from collections import Counter
from pathlib import Path

import pytest

from tests.frontends.mutations import mutated

DATA = Path(__file__).parents[1] / "data"
SUFFIXES = (".onnx", ".tflite", ".keras", ".h5")
MEMORY, SECONDS = 4 << 30, 20
QUICK = 40
CLEAN = {"converted", "refused"}
MODULE = "tests.frontends.test_mutations"


def outcome(path, streaming):
    import converter
    from midlevel_tosa.errors import Refusal

    try:
        converter.convert(path, streaming=streaming, target="cortex-m4").save(path.parent / "out")
    except Refusal:
        return "refused"
    except Exception as error:
        places = [f"{Path(frame.filename).name}:{frame.lineno}" for frame in traceback.extract_tb(error.__traceback__)]
        return f"{type(error).__name__}: {str(error)[:100]} at {' '.join(places[-4:])}"
    return "converted"


def work(suffix, seeds, folder):
    """Prints one line for each seed. A hang ends the process, as a crash does."""
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY, MEMORY))
    sources = sorted(path for path in DATA.glob(f"*{suffix}") if path.stat().st_size < 64_000)
    for weights in DATA.glob("*.data"):
        shutil.copy(weights, folder)
    for seed in seeds:
        rng, source, path = random.Random(seed), sources[seed % len(sources)], folder / f"model{suffix}"
        path.write_bytes(mutated(rng, source.read_bytes(), suffix))
        faulthandler.dump_traceback_later(SECONDS, exit=True)
        print(json.dumps(outcome(path, streaming="_dyn." in source.name or rng.random() < 0.5)), flush=True)


def outcomes(suffix, count, folder):
    """One worker takes all the seeds. If it dies, another goes on from the next."""
    seed, log = 0, folder / "stderr"
    while seed < count:
        command = [sys.executable, "-m", MODULE, "--work", suffix, str(seed), str(count), str(folder)]
        settings = {"cwd": DATA.parents[1], "env": os.environ | {"OPENBLAS_NUM_THREADS": "1"}}
        with (
            log.open("w") as errors,
            subprocess.Popen(command, stdout=subprocess.PIPE, stderr=errors, **settings) as worker,
        ):
            for line in worker.stdout:
                yield seed, json.loads(line)
                seed += 1
        if seed < count:
            yield seed, f"hang or crash, status {worker.returncode}: {log.read_text()[:900]}"
            seed += 1


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_mutated_file_is_converted_or_refused(suffix, tmp_path):
    found = dict(outcomes(suffix, QUICK, tmp_path))
    assert not {seed: text for seed, text in found.items() if text not in CLEAN}
    assert set(found.values()) == CLEAN


def main(count, *suffixes):
    failed = False
    for suffix in suffixes or SUFFIXES:
        counts = Counter()
        with tempfile.TemporaryDirectory() as folder:
            for seed, text in outcomes(suffix, int(count), Path(folder)):
                counts[text if text in CLEAN else "failed"] += 1
                if text not in CLEAN:
                    print(f"{suffix} seed {seed}: {text}", flush=True)
                    failed = True
        print(f"{suffix}: {counts['converted']} converted, {counts['refused']} refused, {counts['failed']} failed")
    return int(failed)


if __name__ == "__main__":
    if sys.argv[1] == "--work":
        work(sys.argv[2], range(int(sys.argv[3]), int(sys.argv[4])), Path(sys.argv[5]))
    else:
        sys.exit(main(*sys.argv[1:]))
