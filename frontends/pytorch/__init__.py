"""PyTorch modules, exported programs and .pt2 files.

PyTorch's own exporter writes them as ONNX, which the ONNX front end imports. Importing this package does not import
PyTorch.
"""

from frontends.options import ImportOptions
from frontends.pytorch.sources import WithExamples, is_live_model, is_module
from midlevel_tosa.model import Model

__all__ = ["WithExamples", "import_model", "is_live_model", "is_module"]


def import_model(source: object, options: ImportOptions) -> Model:
    from frontends import onnx
    from frontends.pytorch.opening import export_of

    export = export_of(source, options)
    model = onnx.import_model(export.model, options)
    model.notes += export.notes
    model.warnings += export.warnings
    return model
