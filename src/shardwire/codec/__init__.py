"""Bytes to `Records` and back: plans for the kernels, their memory, and the loop over blocks."""
