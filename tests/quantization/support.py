"""Quantizes small models, and runs them."""

from dataclasses import replace

import numpy as np

from converter.calibration import quantize
from converter.options import Options
from converter.pipeline import compile_imported
from converter.result import Conversion
from midlevel_tosa.ir import I64
from midlevel_tosa.ops.definition import DEFINITIONS


def conversion_of(model, **keywords):
    """Of a `Model`, which `convert` does not take."""
    options = replace(Options().updated(keywords), name="m", quantizer=quantize)
    return Conversion(None, options, compile_imported(model, options))


def streamed(conversion, *inputs, axis=1):
    """Each output, with its frames end to end."""
    loaded = conversion.load()
    calls = [loaded.step(*(x.take([t], axis) for x in inputs)) for t in range(inputs[0].shape[axis])] + loaded.flush()
    return [
        np.concatenate([call[i] for call in calls if call[i] is not None], port.time_axis or 0)
        for i, port in enumerate(loaded.outputs)
    ]


def snr(given, expected):
    given, expected = np.asarray(given, float).ravel(), np.asarray(expected, float).ravel()
    return 10 * np.log10(np.square(expected).sum() / max(np.square(given - expected).sum(), 1e-30))


_EXACT = {
    "add": lambda op, a, b: a + b,
    "sub": lambda op, a, b: a - b,
    "negate": lambda op, a: -a,
    "abs": lambda op, a: abs(a),
    "mul": lambda op, a, b: (a * b + (1 << op.attrs["shift"] >> 1)) >> op.attrs["shift"],
    "logical_left_shift": lambda op, a, count: a << count,
    "reduce_sum": lambda op, a: a.sum(op.attrs["axis"], keepdims=True),
    "cast": lambda op, a: a,
}


def forbid_wrapping(monkeypatch):
    """Makes the interpreter fail where 32 bits or fewer do not hold a result, or TOSA leaves one undefined."""

    def checked(name, meaning):
        def evaluate(op, *arrays):
            result = np.asarray(meaning(op, *arrays))
            if arrays[0].dtype.kind == "i" and arrays[0].dtype != I64 and op.result.dtype.kind == "i":
                wide = [x.astype(I64) for x in arrays]
                if name == "rescale":
                    assert (np.abs(wide[0] - op.attrs["input_zp"] + 0.5) < 2.0 ** (wide[2] - 1)).all(), op.location
                else:
                    assert (_EXACT[name](op, *wide) == result.astype(op.result.dtype)).all(), (name, op.location)
            return result

        return evaluate

    for name in (*_EXACT, "rescale"):
        monkeypatch.setitem(
            DEFINITIONS, name, replace(DEFINITIONS[name], evaluate=checked(name, DEFINITIONS[name].evaluate))
        )
