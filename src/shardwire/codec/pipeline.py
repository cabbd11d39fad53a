"""Runs a task block by block, on one thread or several, and joins the results in order.

A block is small enough for the CPU's cache. It is worked on in scratch memory and then copied to
its place in the output, so the output is written once however many threads there are.
"""

import contextlib
import operator
import os
import threading
from abc import ABC, abstractmethod

from shardwire.codec.output import Output
from shardwire.codec.plan import Plan
from shardwire.codec.tree import Node, nodes_of_block
from shardwire.codec.workspace import Workspace, borrow

BLOCK_SIZE = 1 << 18
_BLOCKS_PER_THREAD = 3  # With less work than this, a thread costs more than it gains.
_BLOCKS_TO_SEE = 8  # before an input of unknown size counts as large


class Task(ABC):
    plan: Plan
    is_done = False  # every row has been claimed
    progress = 0.0  # the share claimed, or 0 if it is not known

    @abstractmethod
    def claim(self, workspace: Workspace, size: int) -> object:
        """Sets the next block aside, of about `size` bytes. Runs on one thread at a time."""

    @abstractmethod
    def process(self, workspace: Workspace, claimed: object) -> int:
        """Leaves the block's columns in the workspace. May run on several threads at once."""

    def input_size(self) -> int:
        """Roughly the bytes of the whole input, or 0 if that is not known."""
        return 0

    def accept(self, workspace: Workspace, claimed: object, outcome: int) -> None:  # noqa: B027
        """Sees what `process` returned, in row order."""


def run(task: Task, threads: int | None) -> list[Node]:
    if threads is not None and (isinstance(threads, bool) or operator.index(threads) < 1):
        raise ValueError(f"threads must be None or at least 1, not {threads!r}")
    workspace = borrow(task.plan)
    try:
        _next_block(task, workspace)
        if task.is_done:
            return nodes_of_block(task.plan, workspace)
        output, blocks = Output(task.plan, task.input_size()), 1
        while True:
            if not output.try_reserve(workspace):
                output.grow_and_reserve(workspace, task.progress)
            output.transfer(workspace)
            if task.is_done:
                break
            if threads != 1 and (count := _thread_count(threads, blocks, task.progress)) > 1:
                _WorkerPool(task, output, count).run(workspace)
                break
            _next_block(task, workspace)
            blocks += 1
    finally:
        workspace.give_back()
    return output.finish()


def _next_block(task: Task, workspace: Workspace) -> None:
    claimed = task.claim(workspace, BLOCK_SIZE)
    task.accept(workspace, claimed, task.process(workspace, claimed))


def _thread_count(threads: int | None, blocks: int, progress: float) -> int:
    remaining = blocks * (1 / progress - 1) if progress else blocks * (blocks >= _BLOCKS_TO_SEE)
    useful = int(remaining / _BLOCKS_PER_THREAD)
    return min(useful, threads or usable_cpus()) if useful > 1 else 1


def usable_cpus() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class _WorkerPool:
    """Threads that live for one call, so that none is missing after a fork."""

    def __init__(self, task: Task, output: Output, count: int) -> None:
        self._task = task
        self._output = output
        self._claiming = threading.Lock()
        self._transferring = [threading.Lock() for _ in range(count)]
        self._turn = threading.Condition()
        self._claimed = self._accepted = 0
        self._failure: BaseException | None = None

    def run(self, workspace: Workspace) -> None:
        helpers = [threading.Thread(target=self._help, args=(worker,)) for worker in range(1, len(self._transferring))]
        try:
            for helper in helpers:
                helper.start()
            self._work(0, workspace)
        except BaseException as failure:
            self._fail(failure)
        for helper in filter(threading.Thread.is_alive, helpers):
            helper.join()
        if self._failure is not None:
            raise self._failure

    def _help(self, worker: int) -> None:
        try:
            workspace = borrow(self._task.plan)
            try:
                self._work(worker, workspace)
            finally:
                workspace.give_back()
        except BaseException as failure:
            self._fail(failure)

    def _fail(self, failure: BaseException) -> None:
        with self._turn:
            self._failure = self._failure or failure
            self._turn.notify_all()

    def _work(self, worker: int, workspace: Workspace) -> None:
        task, output = self._task, self._output
        while True:
            with self._claiming:
                if task.is_done or self._failure:
                    return
                claimed = task.claim(workspace, BLOCK_SIZE)
                number, progress = self._claimed, task.progress
                self._claimed += 1
            outcome = task.process(workspace, claimed)
            with contextlib.ExitStack() as until_transferred:
                with self._turn:
                    while self._accepted != number and not self._failure:
                        self._turn.wait()
                    if self._failure:
                        return
                    task.accept(workspace, claimed, outcome)
                    if not output.try_reserve(workspace):
                        for lock in self._transferring:  # Wait for the copies under way.
                            with lock:
                                pass
                        output.grow_and_reserve(workspace, progress)
                    until_transferred.enter_context(self._transferring[worker])
                    self._accepted += 1
                    self._turn.notify_all()
                output.transfer(workspace)
