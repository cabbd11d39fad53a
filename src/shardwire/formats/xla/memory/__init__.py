"""What a compiled program allocates, and what is alive at its peak."""
