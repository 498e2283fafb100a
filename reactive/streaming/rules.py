"""The table of streaming rules, for operators that do more along time than work frame by frame."""

from reactive.streaming import accumulators, layouts, scans, windows
from reactive.streaming.walk import Rule

RULES: dict[str, tuple[Rule, ...]] = {
    "scan": (scans.scan_over_time, scans.scan_across_time),
    "slice": (layouts.slice_of_time,),
    "pad": (layouts.pad_of_time,),
    "concat": (layouts.concat_of_time, layouts.stacked_steps),
    "reshape": (layouts.reshape_of_time,),
    "take": (windows.framing, windows.endless_framing),
    "transpose_conv2d": (windows.transposed_over_time,),
    "linear": (accumulators.dense_over_time, accumulators.dense_over_flattened_time),
    **dict.fromkeys(("conv2d", "depthwise_conv2d"), (windows.window_over_time,)),
    **dict.fromkeys(("max_pool2d", "avg_pool2d"), (accumulators.global_pooling, windows.window_over_time)),
    **dict.fromkeys(accumulators.COMBINERS, (accumulators.reduction_over_time,)),
}
