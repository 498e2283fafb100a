"""TOSA 1.0 as other tools know it: no composites, and the two file formats."""
