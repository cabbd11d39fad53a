"""Many messages at once: the `Batch`, and every way into and out of it."""
