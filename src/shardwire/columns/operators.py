"""Python's operators and numpy's ufuncs, as calls of one method."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np


def _unary(ufunc: np.ufunc) -> Callable[[Any], Any]:
    return lambda self: self._applied(ufunc, [self], {})


def _binary(ufunc: np.ufunc) -> Callable[[Any, Any], Any]:
    return lambda self, other: self._applied(ufunc, [self, other], {})


def _reflected(ufunc: np.ufunc) -> Callable[[Any, Any], Any]:
    return lambda self, other: self._applied(ufunc, [other, self], {})


class _OnTheClassOnly(NamedTuple):
    """numpy looks on the class. A masked array looks on the instance, and for `None` leaves its arithmetic to us."""

    function: Any

    def __get__(self, instance: object, owner: type) -> Any:
        return self.function if instance is None else None


class Operators:
    """numpy's own mixin would work in place, and would not get past a masked array."""

    __slots__ = ()
    __hash__ = None  # type: ignore[assignment]
    __pandas_priority__ = 5000  # above that of a Series

    def _applied(self, ufunc: np.ufunc, inputs: Sequence[Any], options: dict[str, Any]) -> Any:
        raise NotImplementedError

    @_OnTheClassOnly
    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if method != "__call__" or ufunc.signature or {"out", "where"} & set(options):
            raise TypeError(f"a Ragged takes only a plain call of an elementwise ufunc, not this {ufunc.__name__}")
        return self._applied(ufunc, inputs, options)

    def __array_function__(self, function: Any, *others: Any) -> NoReturn:
        """Or rows that happen to be equally long would pass for a matrix."""
        raise TypeError(f"np.{function.__name__} is no ufunc: call it on the Ragged's .values, or use a method")

    @property
    def _data(self) -> NoReturn:
        """A masked array on the left of a comparison asks for this, and would go on to take the rows for a matrix."""
        raise TypeError("put the Ragged on the left of a masked array, as in r == r.max()")

    __eq__ = _binary(np.equal)
    __ne__ = _binary(np.not_equal)
    __lt__ = _binary(np.less)
    __le__ = _binary(np.less_equal)
    __gt__ = _binary(np.greater)
    __ge__ = _binary(np.greater_equal)
    __neg__ = _unary(np.negative)
    __pos__ = _unary(np.positive)
    __abs__ = _unary(np.absolute)
    __invert__ = _unary(np.invert)
    __add__, __radd__ = _binary(np.add), _reflected(np.add)
    __sub__, __rsub__ = _binary(np.subtract), _reflected(np.subtract)
    __mul__, __rmul__ = _binary(np.multiply), _reflected(np.multiply)
    __truediv__, __rtruediv__ = _binary(np.true_divide), _reflected(np.true_divide)
    __floordiv__, __rfloordiv__ = _binary(np.floor_divide), _reflected(np.floor_divide)
    __mod__, __rmod__ = _binary(np.remainder), _reflected(np.remainder)
    __divmod__, __rdivmod__ = _binary(np.divmod), _reflected(np.divmod)
    __pow__, __rpow__ = _binary(np.power), _reflected(np.power)
    __lshift__, __rlshift__ = _binary(np.left_shift), _reflected(np.left_shift)
    __rshift__, __rrshift__ = _binary(np.right_shift), _reflected(np.right_shift)
    __and__, __rand__ = _binary(np.bitwise_and), _reflected(np.bitwise_and)
    __or__, __ror__ = _binary(np.bitwise_or), _reflected(np.bitwise_or)
    __xor__, __rxor__ = _binary(np.bitwise_xor), _reflected(np.bitwise_xor)
