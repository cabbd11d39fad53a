"""Arrow's arrays on our own buffers. `pyarrow.array` would import pandas, which takes longer than a small scan."""

from typing import Any

import numpy as np

from shardwire.columns.arrays import Array, frozen


def _bits(flags: Array) -> Array:
    return frozen(np.packbits(flags, bitorder="little"))


def bitmap_of(valid: Array | None) -> Any:
    """Arrow's buffer of validity bits, or None where all are set."""
    import pyarrow as pa

    return None if valid is None or valid.all() else pa.py_buffer(_bits(valid))


def arrow_numbers(values: Array, valid: Array | None = None) -> Any:
    import pyarrow as pa

    data = _bits(values) if values.dtype.kind == "b" else np.ascontiguousarray(values)
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [bitmap_of(valid), pa.py_buffer(data)])


def arrow_lists(offsets: Array, items: Any, valid: Array | None = None) -> Any:
    import pyarrow as pa

    buffers = [bitmap_of(valid), pa.py_buffer(offsets)]
    return pa.Array.from_buffers(pa.large_list(items.type), len(offsets) - 1, buffers, children=[items])
