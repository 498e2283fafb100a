"""The reference must give exact 8-bit products on every processor."""

from types import SimpleNamespace

import numpy as np
import pytest
from onnx import TensorProto

from converter.validation.references.onnx_runtime import OnnxRuntime
from tests.frontends.onnx_support import Input, single


@pytest.mark.parametrize("zeros", [(), (np.uint8(3), np.int8(-5))])
def test_large_products_do_not_saturate(zeros):
    x, w = np.full((3, 19), 255, np.uint8), np.arange(33, 128, dtype=np.int8).reshape(19, 5)
    source, feeds = single("MatMulInteger", [Input(x), w, *zeros])
    source.graph.output[0].type.tensor_type.elem_type = TensorProto.INT32
    x_zero, w_zero = zeros or (0, 0)
    result = OnnxRuntime(source, SimpleNamespace(fix={})).call(feeds)["out0"]
    np.testing.assert_array_equal(result, (x.astype(int) - x_zero) @ (w.astype(int) - w_zero))
