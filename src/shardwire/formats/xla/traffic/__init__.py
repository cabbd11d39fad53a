"""What a compiled program sends, between which devices, and how often."""
