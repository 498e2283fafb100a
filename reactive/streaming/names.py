"""Short names for nodes and state, from the names of layers."""

import re

from midlevel_tosa.errors import Location


def identifier(location: Location) -> str:
    """A short name for a layer. Exporters write a path, with scopes and serial numbers of their own."""
    kind = _plain(location.kind) or "layer"
    parts = [_plain(re.sub(r"^node_|__\d+$", "", part)) for part in location.name.split("/")]
    named = [part for part in parts if not re.fullmatch(r"(while|loop|[_\d])*", part)] or [kind]
    # PyTorch ends a path with the operator, after the name that the author gave.
    name = "_".join(named[-2:] if location.name.startswith("/") else named[-1:])[-40:]
    return name if name[0].isalpha() else f"{kind}_{name}"


def _plain(text: str) -> str:
    return re.sub(r"[^a-z0-9]+", "_", text.lower()).strip("_")
