"""Columns to bytes: `block` walks the columns from the leaves up, and `pieces` writes each."""
