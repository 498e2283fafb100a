"""Dense layers, matrix products and convolutions."""
