"""The constant built-ins behind library/audio.lus."""

import numpy as np

from frontends.layers import audio
from midlevel_tosa import limits
from midlevel_tosa.errors import Refusal
from midlevel_tosa.ir import Array


def window_table(window: str | Array, length: int, periodic: bool) -> Array:
    """A window by its name in SciPy, or the given one."""
    _require_size("the window's length", length)
    if not isinstance(window, str):
        if window.shape != (length,) or window.dtype.kind != "f":
            raise Refusal(f"the window is not float^{length}", "Give one float for each sample of a frame.")
        return window
    if window not in (names := [*audio.COSINE_WINDOWS, "sqrt_hann", "boxcar"]):
        raise Refusal(f'there is no window "{window}"', f"Give a tensor, or one of {', '.join(names)}.")
    if window == "boxcar" or length == 1:
        return np.ones(length)
    values = np.resize(audio.cosine_window(window.removeprefix("sqrt_"), length if periodic else length - 1), length)
    return np.sqrt(values) if window == "sqrt_hann" else values


def _require_size(what: str, *sizes: int) -> None:
    if min(sizes) < 1:
        raise Refusal(f"{what} is {min(sizes)}", "Give at least 1.")
    limits.check_tensor(sizes, limits.MAX_GENERATED)


TABLES = (window_table,)
