"""What standard error shows while the user waits."""

import contextlib
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any

Track = Callable[[Iterable[Any], int], Iterable[Any]]  # takes steps and their number, and passes the steps on


@contextlib.contextmanager
def progress(what: str) -> Iterator[Track]:
    """On a terminal, a bar that stays until the block ends: work goes on after the last step is taken."""
    if not sys.stderr.isatty():
        yield lambda steps, total: steps
        return
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, SpinnerColumn, TimeElapsedColumn

    parts = SpinnerColumn(), what, BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
    with Progress(*parts, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(what, total=None)

        def track(steps: Iterable[Any], total: int) -> Iterator[Any]:
            bar.update(task, total=total)
            for done, step in enumerate(steps):
                bar.update(task, completed=done)
                yield step

        yield track
