"""Scanning a folder of mutated files."""

import warnings

import polars as pl
from polars.testing import assert_frame_equal

import shardwire as sw
from shardwire.analysis.schemas import TABLES


def scan_quietly(paths, **options):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", r"\d+ of the files could not be read")
        return sw.scan(paths, **options)


def tables_of(inventory, names=TABLES):
    return {name: getattr(inventory, name)() for name in names}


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
        sides = [
            table.with_columns(pl.col("^tensor_id$") % 2**32).sort("file", maintain_order=True) for table in (many, few)
        ]
        if name == "files":
            sides = [table.drop("module") for table in sides]  # It is relative to the folder that was given.
        try:
            assert_frame_equal(*sides, check_row_order=name != "findings")
        except AssertionError as error:
            error.add_note(f"in {name}()")
            raise
