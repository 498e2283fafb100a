"""Runs a block of ticks layer by layer, so that a weight is read once for the block and not once for each frame.

It is loop fission, on the loop over the ticks. A convolution over time, a GRU and a dense layer become

    for each tick:    note which clocks tick, and copy the frame into a stack
    all rows at once: add them to the convolution's tape; the convolution; the GRU's product with its input
    for each row:     the GRU's product with its state, and its gates
    all rows at once: the dense layer
    for each row:     add it to the output

A value that goes from one such *stage* to a later one is a *stack*, with a *row* for each tick of its clock. How many
rows are in use is known only at run time, so the same code serves a stream's start, a short call and a flush.

1. `clocks` follows the clocks beforehand, for the size of each stack.
2. `recurrences` takes the part of a product that does not wait for the state out of its cycle.
3. `stages` puts the operations into stages.
4. `assembly` makes their tasks, with `batching` for all rows at once, `tapes` for delay lines and `tally` for counts.
"""
