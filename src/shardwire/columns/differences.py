"""The differences between neighbours in each list."""

from typing import Any

import numpy as np

from shardwire.columns.arrays import Array, frozen, gathered, masked_numbers, offsets_of
from shardwire.columns.elementwise import is_scalar, one_for_each_row
from shardwire.columns.loops import copy_ranges
from shardwire.columns.memory import new_array
from shardwire.columns.values import as_numbers


def differences(values: Array, offsets: Array, prepend: Any, append: Any) -> tuple[Array, Array]:
    """Their values and offsets. A difference with a gap on either side is a gap."""
    rows = len(offsets) - 1
    ends = [
        end if end is None or is_scalar(end) else as_numbers(one_for_each_row(end, rows)) for end in (prepend, append)
    ]
    if any(isinstance(end, str | bytes | complex) for end in ends):
        raise TypeError("prepend and append take real numbers")
    dtype = np.result_type(values, *(end for end in ends if end is not None))
    if values.dtype == np.uint64 and all(np.asarray(end).dtype.kind in "iu" for end in ends if end is not None):
        dtype = values.dtype  # With signed ends, numpy would go to floats. The differences wrap rightly.
    numbers = [part.data if isinstance(part, np.ma.MaskedArray) else part for part in (values, *ends)]
    steps, step_offsets = _of_neighbours(np.not_equal if dtype.kind == "b" else np.subtract, dtype, offsets, *numbers)
    if not any(isinstance(part, np.ma.MaskedArray) for part in (values, *ends)):
        return steps, step_offsets
    gaps = [None if part is None else np.ma.getmaskarray(part) for part in (values, *ends)]
    is_gap, _ = _of_neighbours(np.logical_or, bool, offsets, *gaps)
    return masked_numbers(steps, is_gap), step_offsets


def _of_neighbours(
    operation: np.ufunc, dtype: Any, offsets: Array, values: Any, first: Any, last: Any
) -> tuple[Array, Array]:
    if first is not None or last is not None:
        values, offsets = _extended(np.ascontiguousarray(values, dtype), offsets, first, last)
    results = new_array(max(len(values) - 1, 0), dtype)
    with np.errstate(all="ignore"):  # The pairs across two lists mean nothing, and are dropped.
        operation(values[1:], values[:-1], out=results)
    result_offsets = offsets_of(np.maximum(np.diff(offsets) - 1, 0))
    return gathered(results, offsets, result_offsets), result_offsets


def _extended(values: Array, offsets: Array, first: Any, last: Any) -> tuple[Array, Array]:
    before, after = int(first is not None), int(last is not None)
    new_offsets = offsets + (before + after) * np.arange(len(offsets))
    extended = new_array(new_offsets[-1], values.dtype)
    copy_ranges(extended, new_offsets + before, values, offsets, np.diff(offsets))
    if before:
        extended[new_offsets[:-1]] = first
    if after:
        extended[new_offsets[1:] - 1] = last
    return frozen(extended), new_offsets
