"""Lists the files under folders and patterns. What cannot be looked into is reported, and hides nothing beside it."""

import errno
import fnmatch
import os
import re
import stat
from collections.abc import Iterator
from pathlib import PurePath
from typing import NamedTuple

WILDCARD = re.compile(r"[*?[]")
_NOTHING_THERE = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)


class Found(NamedTuple):
    path: str
    obstacle: OSError | None = None  # why it could not be listed or followed


def leads_nowhere(error: OSError) -> bool:
    """True of a dangling or looping link. Behind any other obstacle there may be a whole folder."""
    return error.errno in _NOTHING_THERE


def _entries(folder: str) -> list[os.DirEntry[str]]:
    """Links to folders come last, so that a folder is met under its own name first."""
    with os.scandir(folder or os.curdir) as entries:
        return sorted(entries, key=lambda entry: (entry.is_symlink() and os.path.isdir(entry.path), entry.name))


def files_under(top: str, visited: set[str]) -> Iterator[Found]:
    """Depth first. `visited` has the real paths of the folders that need no second look."""
    waiting = [(top, False)]
    while waiting:
        path, is_plain_file = waiting.pop()
        try:
            if is_plain_file or not stat.S_ISDIR(os.stat(path).st_mode):
                yield Found(path)
            elif (real_path := os.path.realpath(path)) not in visited:
                visited.add(real_path)
                entries = [entry for entry in _entries(path) if entry.name != ".git"]
                waiting += [(entry.path, entry.is_file(follow_symlinks=False)) for entry in reversed(entries)]
        except OSError as obstacle:
            yield Found(path, obstacle.with_traceback(None))


def matches_of(pattern: str) -> list[str]:
    """As `glob`, but it ends where links lead back up, and also gives the paths that it could not look into."""
    parts = _parts(pattern)
    matches: set[str] = set()
    visited: set[tuple[str, int]] = set()
    waiting = [("", 0)]  # a path, and how many parts it matches
    while waiting:
        path, done = waiting.pop()
        if done == len(parts):
            matches.add(path)
            continue
        if parts[done] == "**":
            if (os.path.realpath(path), done) in visited:
                continue
            visited.add((os.path.realpath(path), done))
        try:
            waiting += reversed(_next_steps(path, parts[done], done))
        except OSError as obstacle:
            if not leads_nowhere(obstacle):
                matches.add(path or os.curdir)
            elif os.path.islink(path) and not os.path.exists(path):
                # It may stand for a folder that is away for now. With the separator, its name is no model's.
                matches.add(os.path.join(path, ""))
    return sorted(matches)


def _parts(pattern: str) -> list[str]:
    """What stands before the first wildcard is one part, spelled as it was given."""
    wildcard = WILDCARD.search(pattern)
    fixed = os.path.dirname(pattern[: wildcard.start()]) if wildcard else pattern
    parts = [fixed, *PurePath(pattern[len(fixed) :].lstrip("/" + os.sep)).parts]
    if parts[-1] == "**":
        parts.append("*")
    if wildcard and pattern.endswith(("/", os.sep)):
        parts.append("")  # matches only folders
    return parts if fixed else parts[1:]


def _next_steps(path: str, part: str, done: int) -> list[tuple[str, int]]:
    if not WILDCARD.search(part):
        os.lstat(os.path.join(path, part))
        return [(os.path.join(path, part), done + 1)]
    entries = [entry for entry in _entries(path) if part.startswith(".") or not entry.name.startswith(".")]
    if part == "**":
        below = [entry.name for entry in entries if not entry.is_file(follow_symlinks=False)]
        return [(path, done + 1), *((os.path.join(path, name), done) for name in below)]
    return [(os.path.join(path, entry.name), done + 1) for entry in entries if fnmatch.fnmatch(entry.name, part)]
