"""Columns to bytes: `block` walks them from the leaves up, `pieces` writes each, and `joining` makes rows."""
