"""Polars' threads do not survive a fork, and it then waits for them for ever. This turns that into an error."""

import os
import sys
import threading

_PATIENCE = 5  # seconds
_is_in_doubt = False


def _after_fork() -> None:
    global _is_in_doubt
    _is_in_doubt = "polars" in sys.modules


def _try_polars() -> None:
    global _is_in_doubt
    sys.modules["polars"].DataFrame({"key": [1, 2]}).group_by("key").len()
    _is_in_doubt = False


def require_polars_threads() -> None:
    """A child whose parent had only imported polars starts threads of its own, so only a try can tell."""
    if _is_in_doubt:
        trial = threading.Thread(target=_try_polars, daemon=True)
        trial.start()
        trial.join(_PATIENCE)
    if _is_in_doubt:
        raise RuntimeError(
            "polars does not work in a process that was forked after using it: "
            'start workers with multiprocessing.get_context("spawn")'
        )


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
