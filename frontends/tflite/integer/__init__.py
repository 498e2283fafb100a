"""TFLite's operators on quantized tensors, bit for bit as TFLite Micro computes them.

For types and operators that it lacks, LiteRT's reference kernels are the model.
"""

from frontends.tflite.integer import elementwise, network, recurrent  # noqa: F401
