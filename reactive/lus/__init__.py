"""The lus dialect: Lustre's nodes and operators on the SSA core."""

from reactive.lus.ir import Node, NodeBuilder, Program, instance_parts
from reactive.lus.ports import MAX_OUTPUTS, Pacing, StepPort

__all__ = ["MAX_OUTPUTS", "Node", "NodeBuilder", "Pacing", "Program", "StepPort", "instance_parts"]
