"""`--emit mlir` and `--emit tosa`: one tick in pure TOSA, and what NAME.json says about its ports."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from midlevel_tosa.errors import Refusal
from midlevel_tosa.ir import I64, Array
from midlevel_tosa.ops import Trait, has
from midlevel_tosa.standard.export import export
from midlevel_tosa.standard.export.translation import ELEMENTS
from midlevel_tosa.standard.module import STORAGE, Module, Tensor
from reactive.machine import Machine
from reactive.machine.explicit_state import Role, pure_tick


@dataclass(frozen=True)
class Exported:
    module: Module
    interface: dict[str, list[dict[str, Any]]]
    narrows: bool
    """Whether some int64 port, state or arithmetic became int32."""


def export_machine(machine: Machine) -> Exported:
    if machine.pacing.frames > 1:
        raise Refusal("this model's TOSA export takes one frame at a time", "Leave out --frames-per-step.")
    tick = pure_tick(machine)
    names: list[str] = []
    for role in tick.arguments + tick.results:
        name = _name(machine, role)
        while name in names:
            name += "_"
        names.append(name)
    module = export(tick.graph, names[: len(tick.arguments)], names[len(tick.arguments) :])
    sides = {"inputs": (tick.arguments, module.main.inputs), "outputs": (tick.results, module.main.outputs)}
    interface = {key: [_port(machine, *pair) for pair in zip(*side, strict=True)] for key, side in sides.items()}
    computed = [v for op in tick.graph.walk() if has(op, Trait.RING) or op.name == "cast" for v in op.results]
    return Exported(module, interface, any(v.dtype == I64 for v in tick.graph.arguments + computed))


def _name(machine: Machine, role: Role) -> str:
    match role.kind:
        case "input":
            return machine.inputs[role.index].port.name or "input"
        case "output":
            return machine.outputs[role.index].port.name or "output"
        case "present" | "mask":
            return f"{machine.outputs[role.index].port.name}_{role.kind}"
        case "state" | "next_state":
            return f"{role.kind}_{machine.slots[role.index].name}"
    return role.kind


def _port(machine: Machine, role: Role, tensor: Tensor) -> dict[str, Any]:
    port = {
        "name": tensor.name,
        "role": role.kind,
        "index": role.index,
        "dtype": STORAGE[tensor.element].name,
        "shape": list(tensor.shape),
    }
    return port | {"initial": _initial(machine.slots[role.index].initial)} if role.kind == "state" else port


def _initial(array: Array) -> Any:
    """One number if all are equal, else a flat list. JSON has no infinities, so they and NaN are strings."""
    stored = array.astype(STORAGE[ELEMENTS[array.dtype]]).ravel()
    if array.dtype == I64 and not np.array_equal(stored, array.ravel()):
        raise Refusal("TOSA 1.0 cannot hold int64 state beyond 32 bits", "Use --emit c, llvm or obj for this model.")
    uniform = (stored == stored[0]).all()
    numbers = [n if np.isfinite(n) else str(n) for n in (stored[:1] if uniform else stored).tolist()]
    return numbers[0] if uniform else numbers
