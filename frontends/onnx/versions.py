"""Which versions of ONNX can be read. The installed onnx package sets the upper end."""

from collections.abc import Iterable

import onnx

from midlevel_tosa.errors import Refusal

OLDEST_OPSET = 7
STANDARD = ("", "ai.onnx")


def opset_of(imports: Iterable[onnx.OperatorSetIdProto], default: int | None = None) -> int:
    """The version of the standard operators."""
    newest = onnx.defs.onnx_opset_version()
    version: int = max((entry.version for entry in imports if entry.domain in STANDARD), default=default or newest)
    remedy = f"Export with an opset from {OLDEST_OPSET} to {newest}"
    if version > newest:
        problem = f"opset {version} is not supported: it is newer than the installed onnx {onnx.__version__}"
        raise Refusal(problem, f"{remedy}, or upgrade onnx.")
    if version < OLDEST_OPSET:
        raise Refusal(f"opset {version} is not supported", f"{remedy}, or raise it with `onnx.version_converter`.")
    return version


def newer_format(model: onnx.ModelProto) -> list[str]:
    """A warning, since protobuf drops the fields that it does not know."""
    if model.ir_version <= onnx.IR_VERSION:
        return []
    return [
        f"The file has ONNX's IR version {model.ir_version}, and the installed onnx {onnx.__version__} knows only up "
        f"to {onnx.IR_VERSION}. It is read as that version. Upgrade onnx to be sure that nothing is missed."
    ]
