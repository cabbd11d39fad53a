"""numpy's ufuncs on the values of lists. A gap in any operand is a gap in the result."""

import operator
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from shardwire.columns.arrays import Array, frozen, masked_numbers, repeated
from shardwire.columns.loops import are_same
from shardwire.columns.memory import new_array
from shardwire.columns.strings import Strings
from shardwire.columns.values import gaps_of, has_gaps, owned

_COMPARISONS = {np.equal: operator.eq, np.not_equal: operator.ne}


def check_aligned(offsets: Array, other: Array) -> None:
    if offsets is other or are_same(offsets, other):
        return
    if len(offsets) != len(other):
        raise ValueError(f"the lists do not line up: one side has {len(offsets) - 1} rows, the other {len(other) - 1}")
    row = int((offsets != other).argmax()) - 1
    length, other_length = (int(ends[row + 1] - ends[row]) for ends in (offsets, other))
    raise ValueError(
        f"the lists do not line up: row {row} has {length} values on one side, {other_length} on the other"
    )


def is_scalar(operand: Any) -> bool:
    return np.isscalar(operand) or (isinstance(operand, np.ndarray) and operand.ndim == 0)


def one_for_each_row(operand: Any, rows: int) -> Any:
    """Numbers, which may be masked, or `Strings`."""
    if operand is None or not hasattr(operand, "__len__"):
        raise TypeError(f"lists compute with a number, one for each row, or other lists: not {type(operand).__name__}")
    is_numbers = isinstance(operand, np.ndarray) and operand.ndim == 1 and operand.dtype.kind in "biuf"
    column = operand if is_numbers else _with_nulls_masked(operand)
    if len(column) != rows:
        raise ValueError(f"an array must have an entry for each of the {rows} rows, but has {len(column)}")
    return column


def _with_nulls_masked(operand: Any) -> Any:
    """numpy would make floats of a column of integers that has nulls."""
    if hasattr(operand, "_rows") or not any(hasattr(operand, name) for name in ("is_null", "isna")):
        return owned(operand)
    import pyarrow as pa

    array = pa.chunked_array(operand) if hasattr(operand, "__arrow_c_stream__") else operand
    is_numbers = pa.types.is_integer(array.type) or pa.types.is_floating(array.type) or pa.types.is_boolean(array.type)
    if not array.null_count or not is_numbers:
        return owned(operand)
    values, is_null = array.fill_null(pa.scalar(0).cast(array.type)), array.is_null()
    return np.ma.MaskedArray(values.to_numpy(zero_copy_only=False), is_null.to_numpy(zero_copy_only=False))


def by_value(operand: Any, offsets: Array) -> Any:
    """A scalar stays one. Of a column with an entry for each row, each value gets its row's."""
    if is_scalar(operand):
        return operand
    column = one_for_each_row(operand, len(offsets) - 1)
    if not isinstance(column, np.ndarray):
        return column[repeated(None, offsets)]
    # A reduction is masked just where its row is empty, which leaves no gap among the values.
    leaves_gaps = has_gaps(column) and has_gaps(column[offsets[1:] > offsets[:-1]])
    return repeated(column if leaves_gaps else np.ma.getdata(column), offsets)


def applied(ufunc: np.ufunc, operands: Sequence[Any], count: int, options: dict[str, Any]) -> list[Array]:
    """The ufunc's results. Each operand is a scalar, or has `count` values."""
    if not all(map(_is_numeric, operands)):
        return [_compared(ufunc, *operands)]
    masks = [np.broadcast_to(np.ma.getmask(each), count) for each in operands if isinstance(each, np.ma.MaskedArray)]
    numbers = [each.data if isinstance(each, np.ma.MaskedArray) else each for each in operands]
    samples = ufunc(*(each if is_scalar(each) else each[:0] for each in numbers), **options)
    dtypes = [sample.dtype for sample in (samples if ufunc.nout > 1 else [samples])]
    if wrong := [dtype for dtype in dtypes if dtype.kind not in "biuf"]:
        raise TypeError(f"lists hold real numbers, but {ufunc.__name__} would give {wrong[0]}")
    results = [new_array(count, dtype) for dtype in dtypes]
    if not masks:
        ufunc(*numbers, out=tuple(results), **options)
        return list(map(frozen, results))
    is_gap = reduce(np.logical_or, masks, np.zeros(count, bool))
    kept = ufunc(*(each if is_scalar(each) else each[~is_gap] for each in numbers), **options)
    for result, values in zip(results, kept if ufunc.nout > 1 else [kept], strict=True):
        result[is_gap], result[~is_gap] = 0, values
    return [masked_numbers(frozen(result), is_gap) for result in results]


def _is_numeric(operand: Any) -> bool:
    return isinstance(operand, np.ndarray | np.number | np.bool_ | int | float | complex)


def _compares_by_row(operand: Any) -> bool:
    return isinstance(operand, Strings) or hasattr(operand, "_equal_rows")


def _compared(ufunc: np.ufunc, *operands: Any) -> Array:
    """For text and messages."""
    one, *others = sorted(operands, key=lambda operand: not _compares_by_row(operand))
    if ufunc not in _COMPARISONS:
        raise TypeError(f"{ufunc.__name__} needs numbers: text and messages have only == and !=")
    if not _compares_by_row(one) or _is_numeric(others[0]):
        raise TypeError("numbers do not compare with text or messages")
    equal = one == others[0] if isinstance(one, Strings) else one._equal_rows(others[0])
    result = frozen(_COMPARISONS[ufunc](np.ma.getdata(equal), True))
    return masked_numbers(result, gaps_of(equal).copy()) if isinstance(equal, np.ma.MaskedArray) else result
