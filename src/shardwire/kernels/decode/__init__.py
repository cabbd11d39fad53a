"""Bytes to columns: `block` drives `scan`, the filters of enums, maps and oneofs, and then `build`."""
