"""Turns a cache that the model shifts on every call into a ring buffer.

Exporters of streaming models write a causal convolution's memory as a slice and a concatenation, and often pack the
caches of all layers into one port:

    window = concat(cache[0:4], x)                   window = history(x)
    y = conv(window)                       becomes   y = conv(window)
    cache' = concat(window[1:], h')                  h = fby(h')

A step then writes one frame, where it moved every frame twice. No spelling is matched. `elements` numbers the elements
and follows them through reshapes, transposes, slices and concatenations. `lines` finds by those numbers what shifts,
what else a packed state holds, and who reads which part. `rewriting` builds the delay lines.

Elements only move, so the results keep their bits. The pass comes after quantizing, which it does not affect.
"""

from dataclasses import replace

from reactive.lus import Program
from reactive.lus.ir import Node
from reactive.rings.rewriting import Room, with_rings

__all__ = ["Room", "shifts_to_rings"]


def shifts_to_rings(program: Program, room: Room) -> Program:
    """A model's own state is in the main node."""
    graph = with_rings(program.main.graph, room)
    return program if graph is program.main.graph else replace(program, main=Node(program.main.name, graph))
