"""Turns a float graph into an integer one.

    preparing    float rewrites that leave fewer operators, and one memory for each kind of state
    taps         the same graph with its inner values as results, for calibration to run
    statistics   what calibration saw
    flow         what the graph itself says of each value: a running sum, a variance, a mask
    storage      from those two, the format in which each value would be kept
    lowering     builds the integer graph, with the `rules`

The graph is one step of the model, after streaming, with its `state` explicit. So a ring buffer or a cell's state is a
value like any other, with one scale at both ends.

A rule computes in 32 bits and leaves its result so, with a bound that no input can exceed. Only where a value is kept
or read by a product is it narrowed to its calibrated range, with saturation. Nothing can wrap around.
"""
