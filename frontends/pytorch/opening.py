"""From what the user gave to a function of tensors, or to its export. PyTorch is imported here, if it is installed."""

import os
from typing import TYPE_CHECKING, Any

from frontends.options import ImportOptions
from frontends.pytorch.sources import WithExamples, is_module
from frontends.third_party import optional, refusing_failures
from midlevel_tosa.errors import Refusal

if TYPE_CHECKING:
    from frontends.pytorch.exporting import Export
    from frontends.pytorch.functions import Function

_PURPOSE = "converting a PyTorch model"


def function_of(source: Any, options: ImportOptions) -> "Function":
    if is_module(source):
        remedy = "Give the arguments of one call: convert(module, example_inputs=(torch.randn(1, 49, 40),))."
        raise Refusal("a PyTorch module does not say what its inputs are", remedy)
    if isinstance(source, str | os.PathLike):
        source = _load(source, options)
    from frontends.pytorch import modules, programs

    return modules.function_of(source, options) if isinstance(source, WithExamples) else programs.function_of(source)


def export_of(source: object, options: ImportOptions) -> "Export":
    function = function_of(source, options)
    optional("onnxscript", "torch", _PURPOSE)
    from frontends.pytorch.exporting import export

    return export(function)


def _load(path: str | os.PathLike[str], options: ImportOptions) -> Any:
    """PyTorch unpickles a .pt2 file's parts and evaluates its sizes as Python, and it has no safe mode."""
    if not options.allow_code:
        remedy = "If you trust the file, add --allow-code. Otherwise ask its author for an ONNX export."
        raise Refusal("loading a .pt2 file can run any code that it holds", remedy)
    torch = optional("torch", "torch", _PURPOSE)
    remedy = "Save it with `torch.export.save` from this version of PyTorch, with its weights on the CPU."
    # Given a path, PyTorch insists on the suffix.
    with refusing_failures(f"PyTorch {torch.__version__} cannot load the file", remedy), open(path, "rb") as file:
        return torch.export.load(file)
