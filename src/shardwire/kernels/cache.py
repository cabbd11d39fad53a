"""Keeps compiled kernels on disk. Whatever goes wrong with that means compiling again, and nothing worse.

numba trusts what it loads, and damaged machine code crashes the process. So each entry carries a checksum.
"""

import contextlib
import hashlib
import pickle
import sys
from collections.abc import Callable
from typing import Any

from numba.core import caching


class _CheckedFiles(caching.IndexDataCacheFile):  # type: ignore[misc]
    def save(self, key: Any, data: Any) -> None:
        entry = self._dump((key, data))
        super().save(key, (hashlib.sha256(entry).digest(), entry))

    def load(self, key: Any) -> Any:
        digest, entry = super().load(key)
        if hashlib.sha256(entry).digest() != digest:
            return None
        saved_key, data = pickle.loads(entry)
        return data if saved_key == key else None  # Two processes may have given one file to two CPUs' code.

    def _load_index(self) -> Any:
        try:
            return dict(super()._load_index())
        except Exception:  # A damaged pickle can raise anything.
            return {}


class KernelCache:
    """Stands in for a dispatcher's own cache."""

    _has_announced = False

    def __init__(self, function: Callable[..., Any]) -> None:
        self._cache: Any = caching.NullCache()
        with contextlib.suppress(RuntimeError, OSError):  # No folder is writable.
            cache = caching.FunctionCache(function)
            cache._cache_file.__class__ = _CheckedFiles
            self._cache = cache

    def __getattr__(self, name: str) -> Any:
        return getattr(self._cache, name)

    def load_overload(self, signature: Any, context: Any) -> Any:
        compiled = None
        if not isinstance(self._cache, caching.NullCache):
            with contextlib.suppress(Exception):
                # `load_overload` would first import all that numba can compile, which is a fifth of a short run.
                compiled = self._cache._load_overload(signature, context)
        if compiled is None:
            self._announce()
        return compiled

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with contextlib.suppress(OSError):
            self._cache.save_overload(signature, compiled)

    def _announce(self) -> None:
        if KernelCache._has_announced or sys.stderr is None:
            return
        KernelCache._has_announced = True
        if isinstance(self._cache, caching.NullCache):
            afterwards = "Set NUMBA_CACHE_DIR to a writable folder to keep them for later runs."
        else:
            afterwards = "Later runs reuse them."
        with contextlib.suppress(OSError, ValueError):
            print(
                f"Compiling kernels for shardwire. This takes some seconds. {afterwards}", file=sys.stderr, flush=True
            )
