"""Scanning a folder of mutated files."""

from pathlib import Path

import polars as pl


def assert_accounted_for(inventory, count):
    """Each file is either read or given a cause, and only those that are read have rows."""
    files = inventory.files()
    assert len(files) == count and not files.filter(pl.col("status") != "ok")["detail"].has_nulls()
    assert set(inventory.tensors()["file"]) | set(inventory.clustering()["file"]) <= set(
        files.filter(status="ok")["file"]
    )


def assert_same_rows(among_many, among_few):
    """A file's rows do not depend on its neighbours, apart from the file's number in `tensor_id`."""
    paths = among_few["files"]["file"].implode()
    for name, few in among_few.items():
        many = among_many[name].filter(pl.col("file").is_in(paths))
        sides = [_comparable(table) for table in (many, few)]
        if not sides[0].equals(sides[1]):
            by_file = [side.rows_by_key("file") for side in sides]
            for path in paths[0]:
                rows = [side.get(path, []) for side in by_file]
                assert rows[0] == rows[1], f"{name}() of {Path(path).read_bytes().hex()}: {str(rows)[:2000]}"
            raise AssertionError(f"{name}() differs")


def _comparable(table):
    """A module's name may be its path within the folder that was given."""
    table = table.with_columns(pl.col("^tensor_id$") % 2**32).drop("module", strict=False)
    return table.sort(pl.all() if "rule" in table.columns else "file", maintain_order=True)
