"""Max pools of int8, which compare the four channels of a word at once."""

from codegen.kernels.dsp.tile import CHANNELS
from codegen.kernels.kernel import Kernel
from codegen.loops.expr import WORD, Expr, apply, clamp, load
from codegen.tasks.tree import Task
from midlevel_tosa.ir import I32
from midlevel_tosa.ops.receptive_field import ReceptiveField, receptive_fields


def max_pool(k: Kernel, task: Task) -> None:
    assert task.anchor
    x, out = k.operands(task)[0], k.tensor(task.writes[0][1], "out", writable=True)
    rows, columns = receptive_fields(task.anchor)
    k.slack = 0
    for n, oy in k.positions_in_use(task, task.shape[:2]):
        ys = _taps(k, rows, oy, x.shape[1])
        for ox in k.range(task.shape[2], "ox"):
            xs, to = _taps(k, columns, ox, x.shape[2]), k.let(out.at(n, oy, ox), "to")
            taps = [k.let(x.at(n, y, column), "tap") for y in ys for column in xs]
            for block in k.unrolled(task.shape[3] // CHANNELS, "c", 2):
                most, *others = (k.let(load(tap + block * CHANNELS, WORD, memory=I32), "x") for tap in taps)
                for word in others:
                    most = k.let(apply("max_bytes", most, word), "most")
                k.store(to + block * CHANNELS, most, memory=I32)


def _taps(k: Kernel, field: ReceptiveField, output: Expr, length: int) -> list[Expr]:
    """A tap in the padding takes the nearest pixel instead, which is in the window anyway."""
    taps = [output * field.stride + (tap - field.before) for tap in range(field.kernel)]
    return [k.let(clamp(tap, 0, length - 1) if field.before or field.after else tap, "at") for tap in taps]
