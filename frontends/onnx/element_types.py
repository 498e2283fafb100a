"""ONNX's element types, and the values that stand in for those which the graph lacks."""

from onnx import TensorProto

from midlevel_tosa.errors import Location, Refusal
from midlevel_tosa.ir import BOOL, F32, I8, I16, I32, I64, U8, U16, U32, U64, Array, DType, Value

FLOAT, DOUBLE = int(TensorProto.FLOAT), int(TensorProto.DOUBLE)
HALVES = (int(TensorProto.FLOAT16), int(TensorProto.BFLOAT16))
_DTYPES: dict[int, DType] = {
    TensorProto.FLOAT: F32,
    TensorProto.BOOL: BOOL,
    TensorProto.INT8: I8,
    TensorProto.UINT8: U8,
    TensorProto.INT16: I16,
    TensorProto.INT32: I32,
    TensorProto.INT64: I64,
    TensorProto.UINT16: U16,
    TensorProto.UINT32: U32,
    TensorProto.UINT64: U64,
}
_CODES = {dtype: code for code, dtype in _DTYPES.items()}
# By name, since an older onnx lacks the newer ones.
_NAMES: dict[int, str] = {code: name.lower() for name, code in TensorProto.DataType.items()}
PACKED_INTEGERS = {code for code, name in _NAMES.items() if name in ("int4", "uint4", "int2", "uint2")}
SMALL_FLOATS = {code for code, name in _NAMES.items() if name.startswith(("float4", "float6", "float8"))}


class Emulated(Value):
    """A tensor of a type that the graph lacks. It exists only while importing; `plain` goes into the graph.

    `plain` is float32 or int8, which holds every narrower type exactly. Of a float64 it is the nearest float32, and
    `exact` has the true contents, if they are known when converting.
    """

    def __init__(self, plain: Value, code: int, location: Location, exact: Array | None = None) -> None:
        super().__init__(plain.type)
        self.plain, self.code, self.location, self.exact = plain, code, location, exact


def plain(x: Value) -> Value:
    return x.plain if isinstance(x, Emulated) else x


def code_of(x: Value) -> int:
    return x.code if isinstance(x, Emulated) else _CODES[x.dtype]


def like(x: Value, model: Value) -> Value:
    """A value of the graph, with the file's type of `model`."""
    return Emulated(x, model.code, model.location) if isinstance(model, Emulated) else x


def name_of(code: int) -> str:
    return _NAMES.get(code, f"type {code}")


def is_emulated(code: int) -> bool:
    return code == DOUBLE or code in HALVES or code in PACKED_INTEGERS or code in SMALL_FLOATS


def unsupported(code: int) -> Refusal:
    remedy = "Export the model with float32, or with integers of 8, 16 or 32 bits."
    if code == TensorProto.STRING:
        remedy = "Export the model with numbers in place of its strings, such as integer class labels."
    elif code > max(_NAMES):
        remedy = f"The installed onnx does not know that type, so upgrade it. Or e{remedy[1:]}"
    return Refusal(f"{name_of(code)} tensors are not supported", remedy)


def dtype_of(code: int) -> DType:
    if code not in _DTYPES:
        raise unsupported(code)
    return _DTYPES[code]


def carrier_of(code: int) -> DType:
    """The type that holds the file's in the graph."""
    return I8 if code in PACKED_INTEGERS else F32 if is_emulated(code) else dtype_of(code)
