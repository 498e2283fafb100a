"""Seeded damage to model files: blind changes of bytes, and changes of one field that leave the container valid."""

import io
import json
import struct
import zipfile

import h5py
import numpy as np
import onnx
import tflite

NUMBERS = (0, 1, -1, 2, -2, 3, 4, 7, 100, -100, 65536, 2**31 - 1, -(2**31))
FLOATS = (0.0, -1.0, 1e-38, 1e30, float("inf"), float("nan"))
ODD = (None, True, "", "x", [], {}, [[]], [1], [0, 0], [-1, 2], 1.5, 2**62)


def number(rng, old):
    return rng.choice([*NUMBERS, *[old + 1, old - 1] * 3])


def any_bytes(rng, content):
    data, at = bytearray(content), rng.randrange(len(content))
    match rng.randrange(8):
        case 0:
            del data[at:]
        case 1:
            data[at : at + rng.randrange(16)] = rng.randbytes(rng.randrange(16))
        case 2:
            data[at & ~3 : (at & ~3) + 4] = struct.pack("<i", rng.choice(NUMBERS))
        case _:
            for _ in range(rng.choice([1, 2, 8])):
                data[rng.randrange(len(data))] ^= 1 << rng.randrange(8)
    return bytes(data)


def change_list(rng, items, changed):
    """Drops, repeats or changes one item."""
    at = rng.randrange(len(items))
    match rng.randrange(4):
        case 0:
            del items[at]
        case 1:
            items.append(items[at])
        case _:
            items[at] = changed(items[at])


def _fields(message):
    for field, value in message.ListFields():
        if field.name not in ("value_info", "metadata_props", "doc_string"):
            yield message, field, value
            if field.message_type:
                for part in [value] if hasattr(value, "ListFields") else value:
                    yield from _fields(part)


def onnx_field(rng, content):
    model = onnx.load_model_from_string(content)
    fields = list(_fields(model))
    kind = rng.choice(sorted({field.full_name for _, field, _ in fields}) + ["onnx.NodeProto.input"] * 4)
    alike = [item for item in fields if item[1].full_name == kind]
    (message, field, value), other = rng.choice(alike), rng.choice(alike)[2]

    def changed(old):
        if isinstance(old, str):
            return rng.choice([other if isinstance(other, str) else rng.choice(other)] * 4 + [""])
        if isinstance(old, bytes):
            at = rng.randrange(len(old) + 1) & ~7
            return old[:at] + struct.pack("<q", rng.choice(NUMBERS))[: len(old) - at] + old[at + 8 :]
        return rng.choice(FLOATS) if isinstance(old, float) else number(rng, old)

    if hasattr(value, "ListFields"):
        message.ClearField(field.name)
    elif field.message_type:
        del value[rng.randrange(len(value))]
    elif hasattr(value, "append"):
        change_list(rng, value, changed)
    else:
        setattr(
            message,
            field.name,
            rng.choice(list(field.enum_type.values_by_number)) if field.enum_type else changed(value),
        )
    return model.SerializeToString()


def tflite_field(rng, content):
    """A flatbuffer's vectors are views of the file, so they can be changed in place."""
    data = bytearray(content)
    model = tflite.Model.GetRootAs(data)
    graph = model.Subgraphs(rng.randrange(model.SubgraphsLength()))
    tensor, op = (
        graph.Tensors(rng.randrange(graph.TensorsLength())),
        graph.Operators(rng.randrange(graph.OperatorsLength())),
    )
    stored, quantization = model.Buffers(tensor.Buffer()).DataAsNumpy(), tensor.Quantization()
    wires = [op.InputsAsNumpy(), op.OutputsAsNumpy(), rng.choice([graph.InputsAsNumpy, graph.OutputsAsNumpy])()]
    vectors = [tensor.ShapeAsNumpy(), tensor.ShapeSignatureAsNumpy(), *wires]
    if tensor.Type() == tflite.TensorType.INT32 and np.ndim(stored):
        vectors += [stored.view(np.int32)] * 8
    if quantization:
        vectors += [quantization.ScaleAsNumpy(), quantization.ZeroPointAsNumpy()] * 2
    vectors = [vector for vector in vectors if np.ndim(vector) and vector.size]
    if rng.random() < 0.3 or not vectors:
        table = rng.choice(
            [op.BuiltinOptions() or op._tab, op._tab, tensor._tab, model.OperatorCodes(op.OpcodeIndex())._tab]
        )
        slots = struct.unpack_from("<H", data, table.Pos - struct.unpack_from("<i", data, table.Pos)[0])[0]
        offsets = [offset for slot in range(4, slots, 2) if (offset := table.Offset(slot))]
        data[table.Pos + rng.choice(offsets or [0])] = rng.choice([0, 1, 2, 3, 9, 255, rng.randrange(160)])
    else:
        vector = rng.choice(vectors)
        at = rng.randrange(vector.size)
        if vector.dtype.kind == "f":
            vector[at] = rng.choice(FLOATS)
        else:
            vector[at] = rng.choice([number(rng, int(vector[at])), rng.randrange(graph.TensorsLength())])
    return bytes(data)


def _places(item):
    for key in list(item) if isinstance(item, dict) else range(len(item)) if isinstance(item, list) else ():
        if not str(key).endswith(("_initializer", "_regularizer", "_constraint", "compile_config")):
            yield item, key
            yield from _places(item[key])


def json_field(rng, text):
    root = json.loads(text)
    places = list(_places(root))
    numbers = [(owner, key) for owner, key in places if type(owner[key]) is int]
    owner, key = rng.choice(numbers if numbers and rng.random() < 0.4 else places)
    old, chance = owner[key], rng.random()
    if chance < 0.15:
        del owner[key]
    elif chance < 0.35:
        owner[key] = rng.choice(ODD)
    elif type(old) is int:
        owner[key] = number(rng, old)
    else:
        alike = [json.loads(json.dumps(item[name])) for item, name in places if type(item[name]) is type(old)]
        owner[key] = not old if isinstance(old, bool) else rng.choice(alike)
    return json.dumps(root)


def h5_field(rng, content):
    stream = io.BytesIO(content)
    with h5py.File(stream, "r+") as file:
        if "model_config" in file.attrs and rng.random() < 0.7:
            file.attrs["model_config"] = json_field(rng, file.attrs["model_config"])
        else:
            names = []
            file.visit(names.append)
            name = rng.choice([name for name in names if isinstance(file[name], h5py.Dataset)] * 3 + names)
            shape = list(getattr(file[name], "shape", ())) or [1]
            del file[name]
            match rng.randrange(6):
                case 0:
                    file[name] = h5py.SoftLink("/" + rng.choice(names))
                case 1:
                    file.create_dataset(name, shape, rng.choice(["f2", ">f8", "i1", "S3", "c8", "?"]))
                case 2 | 3 | 4:
                    change_list(rng, shape, lambda old: abs(number(rng, old)))
                    file.create_dataset(name, shape, "f4")
    return stream.getvalue()


def keras_member(rng, content):
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    name = rng.choice([*members, "model.weights.h5", *["config.json"] * 4])
    change = any_bytes if rng.random() < 0.25 else json_field if name.endswith(".json") else h5_field
    members[name] = change(rng, members[name])
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        for name, member in members.items():
            archive.writestr(name, member)
    return stream.getvalue()


def mutated(rng, content, suffix):
    change = {".onnx": onnx_field, ".tflite": tflite_field, ".keras": keras_member, ".h5": h5_field}[suffix]
    return (any_bytes if rng.random() < 0.3 else change)(rng, content)
