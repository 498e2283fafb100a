"""Makes C identifiers of the names in a model."""

import re

_LAYER_LENGTH = 32


def identifier(name: str) -> str:
    """Lower-case letters, digits and single underscores, starting with a letter. It may still be a keyword."""
    word = re.sub(r"[^a-z0-9]+", "_", name.lower()).strip("_")[-40:].strip("_")
    return word if word[:1].isalpha() else f"n{word}"


def short_layer(name: str) -> str:
    """The end of its path, which tells most. TensorFlow lists all the layers that it fused, with semicolons."""
    path = name.partition(";")[0].split("/")
    while len(path) > 1 and len("/".join(path)) > _LAYER_LENGTH:
        path.pop(0)
    return "/".join(path)
