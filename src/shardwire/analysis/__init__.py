"""What holds for every format: the inventory and its tables, gates, `diff`, `extract` and the export."""
