"""Runs XLA's text parser in a process of its own, because some bad input makes it abort rather than raise."""

import contextlib
import os
import pickle
import re
import subprocess
import sys
import tempfile
import threading
import weakref
from typing import IO

from shardwire.sources.file import UnreadableError

_PROGRAM = """
import pickle, sys
sys.path[:] = sys.argv[1:]
from jaxlib import xla_client
parse = (xla_client.hlo if hasattr(xla_client, "hlo") else xla_client._xla).hlo_module_from_text
while sys.stdin.buffer.peek(1):
    try:
        answer = parse(pickle.load(sys.stdin.buffer)).as_serialized_hlo_module_proto()
    except Exception as error:
        answer = str(error)
    pickle.dump(answer, sys.stdout.buffer)
    sys.stdout.flush()
"""
_of_thread = threading.local()


class _Parser:
    def __init__(self) -> None:
        self.owner = os.getpid()
        self._log = tempfile.TemporaryFile("a+", errors="replace")  # noqa: SIM115
        self._process = subprocess.Popen(
            [sys.executable, "-Pc", _PROGRAM, *sys.path],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
        )
        self.stop = weakref.finalize(self, self._stop, self._process, self._log, self.owner)

    @staticmethod
    def _stop(process: "subprocess.Popen[bytes]", log: IO[str], owner: int) -> None:
        if owner == os.getpid():
            process.kill()
        with contextlib.suppress(BrokenPipeError), log, process:
            pass

    def parse(self, text: str) -> bytes | str:
        """The module, or what is wrong with it."""
        assert self._process.stdin and self._process.stdout
        self._log.truncate(0)
        try:
            pickle.dump(text, self._process.stdin)
            self._process.stdin.flush()
            answer: bytes | str = pickle.load(self._process.stdout)
        except (EOFError, BrokenPipeError, pickle.UnpicklingError):
            status = self._process.wait()
            self._log.seek(0)
            log = self._log.read()
            self.stop()
            check = re.search(r"Check failed:[^*]*", log)
            return check[0] if check else log.strip().rpartition("\n")[2] or f"its parser ended with status {status}"
        except BaseException:  # An answer that is still to come would pass for the next one.
            self.stop()
            raise
        return answer


def parse_hlo(text: str) -> bytes:
    """A serialized `HloModuleProto`. The process is kept for this thread's next file."""
    parser = getattr(_of_thread, "parser", None)
    if parser is None or parser.owner != os.getpid() or not parser.stop.alive:
        parser = _of_thread.parser = _Parser()
    answer = parser.parse(text)
    if isinstance(answer, str):
        raise UnreadableError(f"jaxlib cannot parse it: {' '.join(answer.split())[:200]}")
    return answer
