"""Caches that a model shifts by slices and concatenations, against onnxruntime with the state fed back."""

import numpy as np
import pytest
from onnx import helper, numpy_helper

import converter
from codegen.drivers.step import Entries
from codegen.tasks.tree import Task, walk
from midlevel_tosa.ir import I8, TensorType
from midlevel_tosa.ops.control import CONDITION
from reactive.lus import NodeBuilder, Program
from reactive.machine.interpreter import MachineInterpreter
from reactive.machine.lowering import to_machine
from reactive.rings import Room, shifts_to_rings
from tests.frontends.onnx_support import compare, floats, ints, parse, reference

WIDTH, CHANNELS = 7, 11
READERS = ["depthwise", "convolution", "scaled", "halves", "flat", "oldest"]


class Packed:
    """Layers whose caches [1, channels, time, width] lie one after another in one port, with other state between."""

    def __init__(self, seed, readers=None, dtype=np.float32, dilations=()):
        self.rng, self.nodes, self.constants, self.dtype = np.random.default_rng(seed), [], [], dtype
        rng, self.rows, self.pieces = self.rng, 0, []
        self.chunk, self.dilations = 1 if dilations else int(rng.integers(1, 4)), iter(dilations)
        readers = readers or rng.choice([*READERS, "echo", "both", "sum"], 3)
        self.order = [0, *(int(axis) for axis in 1 + rng.permutation(3))]
        self.cache = self.op("Transpose", "cache", perm=np.argsort(self.order).tolist())
        self.results = [self.layer(reader, self.op("Mul", "x", dtype(i + 2))) for i, reader in enumerate(readers)]
        self.nodes.append(
            helper.make_node("Transpose", [self.op("Concat", *self.pieces, axis=2)], ["cache_out"], perm=self.order)
        )
        self.shape = [(1, CHANNELS, self.rows, WIDTH)[axis] for axis in self.order]
        kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        ports = {"x": (1, CHANNELS, self.chunk, WIDTH), "cache": self.shape, "cache_out": self.shape}
        x, cache, cache_out = (helper.make_tensor_value_info(name, kind, shape) for name, shape in ports.items())
        outputs = [*map(helper.make_empty_tensor_value_info, self.results), cache_out]
        graph = helper.make_graph(self.nodes, "packed", [x, cache], outputs, self.constants)
        self.model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=10)

    def op(self, kind, *operands, **attributes):
        names = []
        for x in operands:
            names.append(x if isinstance(x, str) else f"c{len(self.constants)}")
            self.constants += [] if isinstance(x, str) else [numpy_helper.from_array(np.asarray(x), names[-1])]
        self.nodes.append(helper.make_node(kind, names, [f"v{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def cut(self, x, start, stop, axis=2, step=1):
        return self.op("Slice", x, ints(start), ints(stop), ints(axis), ints(step))

    def array(self, *shape):
        return (self.rng.normal(size=shape) * (1 if self.dtype == np.float32 else 9)).astype(self.dtype)

    def layer(self, reader, new):
        chunk, dilation = self.chunk, next(self.dilations, self.chunk + int(self.rng.integers(3)))
        rows = chunk if reader == "sum" else 2 * dilation
        old, self.rows = self.cut(self.cache, self.rows, self.rows + rows), self.rows + rows
        if reader == "sum":
            self.pieces.append(self.op("Add", old, new))
            return self.pieces[-1]
        if reader in ("echo", "both"):
            new = self.op("Sub", new, self.cut(old, 0, chunk))
        window = self.op("Concat", old, new, axis=2)
        shifted = self.cut(window, chunk, 99), self.op("Concat", self.cut(old, chunk, 99), new, axis=2)
        self.pieces.append(shifted[self.rng.integers(2)])
        if reader == "scaled":
            window = self.op("Relu", self.op("Add", window, self.array(1, CHANNELS, 1, 1)))
        if reader in ("depthwise", "convolution", "scaled"):
            groups = 1 if reader == "convolution" else CHANNELS
            weights = self.array(CHANNELS, CHANNELS // groups, 3, 3), self.array(CHANNELS)
            return self.op("Conv", window, *weights, group=groups, dilations=[dilation, 1], pads=[0, 2, 0, 1])
        if reader == "halves":
            parts = self.cut(self.cut(window, 0, 4, 1), 1, 99), self.cut(self.cut(window, 4, 99, 1), 0, 99, step=2)
            return self.op("Add", *(self.op("ReduceSum", part, ints(1, 2)) for part in parts))
        if reader in ("flat", "both"):
            return self.op("Mul", self.op("Flatten", window), self.array(1, CHANNELS * (rows + chunk) * WIDTH))
        return self.op("Neg", new if reader == "echo" else self.cut(old, 1, 1 + chunk))

    def expected(self, frames):
        cache, results = np.zeros(self.shape, self.dtype), []
        for x in frames:
            *outputs, cache = reference(self.model, {"x": x, "cache": cache})
            results.append(outputs)
        return results

    def frames(self, count=14):
        return [self.array(1, CHANNELS, self.chunk, WIDTH) for _ in range(count)]

    def convert(self, **options):
        return converter.convert(self.model, streaming=True, state={"cache": "cache_out"}, verify_ir=True, **options)


def tasks(conversion):
    program = conversion.compiled.program
    tick = Entries(conversion.compiled.machine, "m", program.target, program.policy).tick
    return [item for item in walk(tick) if isinstance(item, Task)]


def pushes(conversion):
    return [task for task in tasks(conversion) if task.anchor and task.anchor.name == "dynamic_update"]


@pytest.mark.parametrize("seed", range(8))
def test_random_caches_give_the_models_results(seed):
    net = Packed(seed, dtype=np.float32) if seed % 5 else Packed(seed, ["halves", "sum", "echo", "flat"], np.int32)
    frames = net.frames()
    expected = net.expected(frames)
    loaded = net.convert(target="generic" if seed % 3 == 1 else "host").load()
    for x in frames[:4]:
        loaded.step(x)
    loaded.reset()
    for step, (x, outputs) in enumerate(zip(frames, expected, strict=True)):
        if step == 5:
            snapshot = loaded.snapshot()
            loaded.step(-x)
            loaded.restore(snapshot)
        compare(loaded.step(x), outputs)


def test_a_step_writes_only_the_new_frames():
    net = Packed(3, ["depthwise", "sum", "scaled"])
    conversion, frame = net.convert(target="x86-64-v3"), net.chunk * CHANNELS * (WIDTH + 3)
    assert [task.sources[0].size for task in pushes(conversion)] == [frame, frame]
    assert sum(task.ring_axis is not None for task in tasks(conversion)) == 2
    assert all(task.writes[0][1].size <= frame for task in tasks(conversion) if not task.anchor)


def test_quantized_caches_keep_their_bits(monkeypatch):
    """The shortest is still shifted, as a ring would be a quarter larger."""
    net = Packed(1, ["depthwise", "sum", "convolution", "depthwise"], dilations=[4, 1, 5, 2])
    frames = net.frames(12)
    options = {"quantize": "int16x8", "calibration": np.stack(net.frames(40))}
    ringed = net.convert(**options)
    monkeypatch.setattr("converter.pipeline.passes.shifts_to_rings", lambda program, room: program)
    shifted = net.convert(**options)
    assert [len(pushes(ringed)), len(pushes(shifted))] == [2, 0]
    ours, theirs = ringed.load(), shifted.load()
    for x in frames:
        for result, expected in zip(ours.step(x), theirs.step(x), strict=True):
            np.testing.assert_array_equal(result, expected)


@pytest.mark.parametrize(("rows", "chunk", "width", "rings"), [(7, 3, 90, 1), (5, 1, 130, 1), (5, 1, 9, 0)])
def test_first_contents_come_back_on_a_restart(rows, chunk, width, rings):
    rng, b = np.random.default_rng(rows), NodeBuilder()
    initial = rng.integers(-128, 128, (width, rows), I8)
    cache = b.fby(b.const(initial))
    window = b.concat([cache, b.argument(TensorType(I8, (width, chunk)))], 1)
    b.feed(cache, b.slice(window, 1, chunk, rows))
    copied = Program.of(b.node("copied", [b.op("bitwise_not", window)]))
    assert shifts_to_rings(copied, Room()) is copied  # only a sliding layer reads a ring in place
    pooled = b.op("max_pool2d", b.reshape(window, (1, width, -1, 1)), kernel=(1, 1))
    inner = shifts_to_rings(Program.of(b.node("inner", [b.reshape(pooled, window.shape)])), Room()).main
    assert sum(op.name == "lus.history" for op in inner.graph.ops) == rings
    b = NodeBuilder()
    results = b.instance(inner, [b.argument(TensorType(I8, (width, chunk)))], b.argument(CONDITION))
    machine = MachineInterpreter(to_machine(Program.of(b.node("main", results))))
    expected = initial
    for tick in range(12):
        x, restarts = rng.integers(-128, 128, (width, chunk), I8), tick in (0, 4, 5)
        expected = np.hstack([initial if restarts else expected[:, chunk:], x])
        np.testing.assert_array_equal(machine.step([x, np.array(restarts)])[0], expected)


@pytest.mark.parametrize(("dilation", "rings"), [(1, 0), (4, 1)])
def test_a_cache_that_a_convolution_would_gather_many_times_is_shifted(dilation, rings):
    assert len(pushes(Packed(0, ["convolution"], dilations=[dilation]).convert())) == rings


def test_a_budget_that_rings_miss_is_met_with_the_models_own_caches():
    """Each ring holds one more frame, where the shifts of six layers share their scratch memory."""
    names, nodes = range(6), []
    for i in names:
        nodes += [f"w{i} = Concat <axis = 2> (c{i}, x{i}) x{i + 1} = Conv <group = 90> (w{i}, k)"]
        nodes += [f"n{i} = Slice(w{i}, first, end, axis)"]
    inputs, outputs = (", ".join(f"float[1, 90, 2] {stem}{i}" for i in names) for stem in "cn")
    text = f"g (float[1, 90, 1] x0, {inputs}) => (x6, {outputs}) {{ {' '.join(nodes)} }}"
    model = parse(text, k=floats(90, 1, 3), first=ints(1), end=ints(3), axis=ints(2))
    options = {"streaming": True, "target": "generic", "state": {f"c{i}": f"n{i}" for i in names}}
    ringed = converter.convert(model, **options)
    taken = ringed.compiled.program.state_bytes + ringed.compiled.program.scratch_bytes
    assert len(pushes(converter.convert(model, max_ram=taken, **options))) == len(pushes(ringed)) == 6
    fitted = converter.convert(model, max_ram=taken - 500, **options)
    assert not pushes(fitted)
    loaded, caches = fitted.load(), [np.zeros((1, 90, 2), np.float32)] * 6
    for seed in range(5):
        x = floats(1, 90, 1, seed=seed)
        y, *caches = reference(model, {"x0": x} | {f"c{i}": cache for i, cache in enumerate(caches)})
        compare(loaded.step(x), [y])
