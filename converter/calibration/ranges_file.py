"""NAME.ranges, from which a model is quantized again without its data. docs/quantization.md describes the format."""

import io
import json
import os
import zipfile
import zlib
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from converter.execution.recordings import npy_bytes
from midlevel_tosa.errors import Refusal
from midlevel_tosa.ir import F32, Array
from midlevel_tosa.quantization.statistics import Moments, Statistics

FORMAT = 1
_INDEX = "ranges.json"
_ARRAYS = {"ranges": F32, "moments": F32, "correlations": np.dtype(np.float16)}


@dataclass(frozen=True)
class Outcome:
    """What one choice of options gave on the data."""

    widths: dict[str, int]
    default: int
    snr: dict[str, float]


@dataclass
class Measured:
    statistics: Statistics
    ticks: int
    warnings: list[str]
    outcomes: dict[str, Outcome] = field(default_factory=dict)


def is_ranges_file(item: Any) -> bool:
    if not isinstance(item, str | os.PathLike):
        return False
    if os.fspath(item).endswith(".ranges"):
        return True
    try:
        with zipfile.ZipFile(item) as archive:
            return _INDEX in archive.namelist()
    except (OSError, zipfile.BadZipFile):
        return False


def to_bytes(measured: Measured) -> bytes:
    ranges, layers = measured.statistics.ranges, measured.statistics.layers
    index = {
        "format": FORMAT,
        "ticks": measured.ticks,
        "warnings": measured.warnings,
        "outcomes": {name: asdict(outcome) for name, outcome in measured.outcomes.items()},
        "values": {key: array.shape[1] for key, array in ranges.items()},
        "checksums": measured.statistics.checksums,
        "layers": {
            key: {
                "shape": x.rms.shape,
                "rows": x.rows,
                "clip": x.clip,
                "correlated": x.correlation is not None,
            }
            for key, x in layers.items()
        },
    }
    arrays = {
        "ranges": list(ranges.values()),
        "moments": [array for x in layers.values() for array in (x.mean, x.rms)],
        "correlations": [x.correlation for x in layers.values() if x.correlation is not None],
    }
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr(zipfile.ZipInfo(_INDEX), json.dumps(index, indent=1))
        for name, dtype in _ARRAYS.items():
            joined = np.concatenate([np.zeros(0, dtype), *(x.ravel() for x in arrays[name])], dtype=dtype)
            archive.writestr(zipfile.ZipInfo(f"{name}.npy"), npy_bytes(joined))
    return buffer.getvalue()


def read(path: Path) -> Measured:
    remedy = "Calibrate again with the data."
    try:
        with zipfile.ZipFile(path) as archive:
            index = json.loads(archive.read(_INDEX))
            if index["format"] != FORMAT:
                problem = f"{path} has format {index['format']}, and this version reads format {FORMAT}"
                raise Refusal(problem, f"Upgrade tosa-convert. Or: {remedy}")
            arrays = {name: np.load(io.BytesIO(archive.read(f"{name}.npy"))) for name in _ARRAYS}
        if not all(x.dtype == _ARRAYS[name] and np.isfinite(x).all() for name, x in arrays.items()):
            raise ValueError("its numbers are not finite floats")
        return _measured(index, arrays)
    except OSError as error:
        raise Refusal(f"cannot read {path} ({error.strerror or error})", "Check the path of the ranges.") from None
    except (ValueError, LookupError, TypeError, AttributeError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise Refusal(f"{path} is damaged, or is no file of ranges ({error})", remedy) from None


def _measured(index: dict[str, Any], arrays: dict[str, Array]) -> Measured:
    def taken(name: str, *shape: int) -> Array:
        part, arrays[name] = np.split(arrays[name], [np.prod(shape)])
        return np.asarray(part.reshape(shape))

    statistics = Statistics({key: taken("ranges", 2, channels) for key, channels in index["values"].items()})
    statistics.checksums = {key: list(map(float, sums)) for key, sums in index["checksums"].items()}
    for key, layer in index["layers"].items():
        groups, size = layer["shape"]
        mean, rms = taken("moments", 2, groups, size)
        correlation = taken("correlations", groups, size * (size - 1) // 2) if layer["correlated"] else None
        statistics.layers[key] = Moments(int(layer["rows"]), mean, rms, correlation, float(layer["clip"]))
    outcomes = {name: Outcome(**outcome) for name, outcome in index["outcomes"].items()}
    if any(bits not in (8, 16) for x in outcomes.values() for bits in (x.default, *x.widths.values())):
        raise ValueError("a width is neither 8 nor 16")
    return Measured(statistics, int(index["ticks"]), list(map(str, index["warnings"])), outcomes)
