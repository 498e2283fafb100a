"""A stream's state as a value, which any loaded copy of the same code can continue from.

All that lasts between steps is in NAME_state, so a snapshot is a copy of its bytes. One field is no part of the stream:
the handle of the threads and OpenCL queues, which each loaded model keeps for itself.
"""

import hashlib
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from codegen.emit import c_printer
from codegen.program import Program
from midlevel_tosa.ir import Array


@dataclass(frozen=True)
class Snapshot:
    """Where a stream stood. It is immutable, and can be restored any number of times, hashed and pickled."""

    model: str
    """A digest of the code and the weights that give `data` its meaning."""
    data: bytes = field(repr=False)
    ended: bool
    """Whether the stream had been flushed."""


class StateMemory:
    """Copies one NAME_state to and from snapshots."""

    def __init__(self, program: Program, memory: Array) -> None:
        self._program, self._bytes = program, memory[: program.state_bytes].data
        handle = next((item for item in program.fields if item.name == program.runtime_field), None)
        self._handle = slice(handle.offset, handle.offset + handle.count * handle.dtype.itemsize) if handle else None

    @cached_property
    def _digest(self) -> str:
        """The C stands for the code of both back ends, which lay out the state alike."""
        program = self._program
        digest = hashlib.sha256(c_printer.source(replace(program, constants=[], weight_files=[])).encode())
        digest.update(repr((program.fields, [item.op.attrs["opencl"] for item in program.offloads])).encode())
        for constant in program.constants:
            digest.update(np.ascontiguousarray(constant.data).data)
        return digest.hexdigest()

    def save(self, ended: bool) -> Snapshot:
        if not (handle := self._handle):
            return Snapshot(self._digest, self._bytes.tobytes(), ended)
        parts = self._bytes[: handle.start], bytes(handle.stop - handle.start), self._bytes[handle.stop :]
        return Snapshot(self._digest, b"".join(parts), ended)

    def restore(self, snapshot: Snapshot) -> None:
        if not isinstance(snapshot, Snapshot):
            raise TypeError(f"restore() takes what snapshot() returned, not a {type(snapshot).__name__}")
        if snapshot.model != self._digest or len(snapshot.data) != len(self._bytes):
            raise ValueError("the snapshot is of another model, or of one converted with other options")
        handle = self._handle or slice(0)
        own = self._bytes[handle].tobytes()
        self._bytes[:] = snapshot.data
        self._bytes[handle] = own
