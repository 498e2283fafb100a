"""Quantized layers as integer operators, for any file format. The arithmetic is TFLite Micro's, bit for bit."""
