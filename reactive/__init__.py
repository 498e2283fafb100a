"""Programs that run tick by tick. Each part uses only those above it in this list.

lus         Lustre's nodes and operators on the SSA core: clocks, causality, their meaning and their text
machine     one tick as a list of guarded operations on named state, and the passes that lead there
phases      chooses the ticks on which a multi-rate node's slow tasks run
streaming   turns a model of whole sequences into a lus program
sync        automata in SSA form, and the periods of their clocks
work        counts a step's multiply-adds
embedding   makes a model's program a node for others to call
"""
