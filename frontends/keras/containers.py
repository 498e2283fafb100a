"""Opens ZIP archives, HDF5 files and JSON, so that nothing in them reaches another file or passes a limit."""

import json
import math
import re
import zipfile
from collections.abc import Callable
from typing import Any

import h5py
import numpy as np

from frontends.keras.layer import DAMAGED
from midlevel_tosa import limits
from midlevel_tosa.errors import Refusal
from midlevel_tosa.ir import Array

_SELF_CONTAINED = "Save the model with `model.save`, which puts everything in one file."


def check_archive(archive: zipfile.ZipFile) -> None:
    """Covers the members that we do not read too, since Keras unpacks them when it serves as the reference."""
    unpacked = limits.Unpacked()
    for info in archive.infolist():
        name = info.filename
        if re.match(r"[/\\]|\w:", name) or ".." in re.split(r"[/\\]", name):
            raise Refusal(f"the member {name!r} points outside the archive", _SELF_CONTAINED)
        if info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):  # zipfile cannot bound the others
            raise Refusal(f"the member {name!r} is neither stored nor deflated", _SELF_CONTAINED)
        if name in ("config.json", "metadata.json"):
            limits.check(info.file_size, limits.MAX_DESCRIPTION_BYTES, "bytes", f"the size of {name}", DAMAGED)
        unpacked.add(info.file_size, name)


def member(archive: zipfile.ZipFile, name: str) -> bytes:
    """Unpacks no more than the size that was checked, even if that is false."""
    with archive.open(name) as stream:
        return stream.read(archive.getinfo(name).file_size)


def parse_json(text: str, hook: Callable[[dict[str, Any]], Any] | None = None) -> Any:
    limits.check(len(text), limits.MAX_DESCRIPTION_BYTES, "bytes", "the size of the description", DAMAGED)
    depth = 0
    for bracket in re.sub(r'"[^"\\]*+(?:\\.[^"\\]*+)*+"?|[^"\[\]{}]+', "", text):
        depth += 1 if bracket in "[{" else -1
        limits.check(depth, limits.MAX_DESCRIPTION_DEPTH, "levels", "the nesting of the description", DAMAGED)
    return json.loads(text, object_hook=hook)


def check_h5(file: h5py.File) -> None:
    """Looks at every link without following it. Once this passes, no path in the file leads out of it."""
    links: list[tuple[bytes, int]] = []
    file.id.links.visit(lambda name, info: links.append((name, info.type)), info=True)
    unpacked = limits.Unpacked()
    for raw, kind in links:
        name = raw.decode(errors="replace")
        if kind not in (h5py.h5l.TYPE_HARD, h5py.h5l.TYPE_SOFT):
            raise Refusal(f"{name!r} is a link to something outside the file", _SELF_CONTAINED)
        if kind == h5py.h5l.TYPE_HARD and isinstance(item := file[raw], h5py.Dataset):
            if item.is_virtual or item.external:  # before the shape, which a virtual dataset asks its sources for
                raise Refusal(f"the weights {name!r} are stored outside the file", _SELF_CONTAINED)
            unpacked.add(max(math.prod(item.shape or ()), math.prod(item.chunks or ())) * item.dtype.itemsize, name)


def array_of(dataset: h5py.Dataset, unpacked: limits.Unpacked) -> Array:
    """A file may name one dataset many times, so each reading counts."""
    is_bfloat16 = dataset.dtype.kind == "V" and dataset.dtype.itemsize == 2  # HDF5 has no such type
    if dataset.dtype.kind not in "fiub" and not is_bfloat16:  # text, whose layer is refused later
        return np.zeros(0)
    limits.check_tensor(dataset.shape)
    unpacked.add(dataset.nbytes, dataset.name)
    if dataset.size and not dataset.id.get_storage_size():
        raise Refusal(f"the weights {dataset.name!r} were never written", DAMAGED)
    array = np.asarray(dataset)
    return np.asarray(array.view("<u2").astype(np.uint32) << 16).view(np.float32) if is_bfloat16 else array
