"""Bytes to columns: `block` drives `scan`, then `rare`, then `build`, for each set of messages."""
