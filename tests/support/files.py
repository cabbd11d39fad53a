"""Files in the working folder, and what a scan says of them."""

import re
import warnings
from pathlib import Path

import polars as pl

import shardwire as sw
from shardwire.analysis.tables import bounded_tables, public_tables


def write(name, content):
    content = content.encode() if isinstance(content, str) else content
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(content if isinstance(content, bytes) else content.SerializeToString())
    return name


def scan_and_hear(paths, **options):
    """The inventory, and all that the user is told: warnings, details and findings."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        inventory = sw.scan(paths, **options)
    told = [*(w.message for w in caught), *inventory.files()["detail"].drop_nulls(), *inventory.findings()["message"]]
    return inventory, "\n".join(map(str, told))


def says(text, pattern):
    return re.search(pattern, str(text), re.IGNORECASE) is not None


def exported(table, folder="out"):
    return pl.concat(map(pl.read_parquet, sorted(Path(folder, table).glob("*.parquet"))))


def scan_quietly(paths, **options):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", r"\d+ of the files could not be read")
        return sw.scan(paths, **options)


def tables_of(inventory, names=None):
    return {name: getattr(inventory, name)() for name in names or TABLES}


TABLES = list(bounded_tables())
SCHEMAS = {name: table.schema for name, table in public_tables().items()}
