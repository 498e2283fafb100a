"""Options' values as the words of a command line, one for each time that the flag is given.

Files lose their folders, and whatever has no order is sorted, so that equal options are spelt alike.
"""

import os
from collections.abc import Iterable, Mapping
from typing import Any

IN_MEMORY = "<in memory>"
_LONGEST_ARRAY = 256


def plain(value: Any) -> list[str]:
    return [str(value)]


def unordered(values: Iterable[str]) -> list[str]:
    return sorted(set(values))


def file(value: Any) -> list[str]:
    return [os.path.basename(value) if isinstance(value, str | os.PathLike) else IN_MEMORY]


def files(values: Iterable[Any]) -> list[str]:
    return [word for value in values for word in file(value)]


def data(items: Iterable[Any]) -> list[str]:
    words = []
    for item in items:
        if isinstance(item, str) and not os.path.exists(item):  # INPUT=FILE, where both may hold "=" and "/"
            splits = [(item[:at], item[at + 1 :]) for at, char in enumerate(item) if char == "="]
            item = dict([split for split in splits if os.path.exists(split[1])][:1]) or item
        words += pairs({name: file(x)[0] for name, x in item.items()}) if isinstance(item, Mapping) else file(item)
    return words


def pairs(values: Mapping[Any, Any]) -> list[str]:
    return sorted(str(value) if name is None else f"{name}={value}" for name, value in values.items())


def shapes(values: Mapping[str, Iterable[int | str]]) -> list[str]:
    return pairs({name: ",".join(map(str, shape)) for name, shape in values.items()})


def arrays(values: Mapping[str, Any]) -> list[str]:
    return pairs({name: _array(value) for name, value in values.items()})


def _array(value: Any) -> str:
    import hashlib
    import json

    import numpy as np

    text = json.dumps(np.asarray(value).tolist(), separators=(",", ":"), default=str)
    if np.size(value) > _LONGEST_ARRAY:
        return f"<{np.size(value)} numbers, as JSON with SHA-256 {hashlib.sha256(text.encode()).hexdigest()}>"
    return text
