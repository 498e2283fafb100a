"""Decides what runs and where its data lies: fused tasks on strided views, with copies removed."""
