"""From the paths that a user gives to a list of files, going by names alone."""

import errno
import os
from collections.abc import Callable, Iterable

from shardwire.batch.forks import require_polars_threads
from shardwire.files import PathLike
from shardwire.sources.file import ModelFile
from shardwire.sources.source import LocalFile
from shardwire.sources.walking import WILDCARD, files_under, matches_of

Paths = PathLike | Iterable[PathLike]

_LONGEST_PATH = 4096


def as_path_list(paths: Paths) -> list[str]:
    names = [os.fsdecode(path) for path in ([paths] if isinstance(paths, str | bytes | os.PathLike) else paths)]
    if any("\0" in name or len(name) > _LONGEST_PATH for name in names):
        raise ValueError("expected a path, not the contents of a file: save the model first")
    return names


def find_files(paths: Paths, ignore: Callable[[str], bool] | None = None) -> list[ModelFile]:
    """Every file under the paths. One that is reached again, through a link, is skipped."""
    require_polars_threads()  # Every use of model files starts here, and ends in tables.
    files: dict[str, ModelFile] = {}
    folders: set[str] = set()
    here = os.getcwd()
    for path in as_path_list(paths):
        path = path if os.path.lexists(path) else os.path.expanduser(path)
        is_named = os.path.lexists(path)
        matches = [path] if is_named else matches_of(path)
        if not matches:
            raise FileNotFoundError(errno.ENOENT, "no file or folder matches", path)
        top = path if os.path.isdir(path) else os.path.dirname(path if is_named else WILDCARD.split(path)[0])
        for match in matches:
            for found, obstacle in files_under(match, folders):
                if ignore and ignore(os.path.basename(found)):
                    continue
                location = os.path.join(here, found)
                file = files.setdefault(
                    os.path.normpath(location), ModelFile(len(files), found, LocalFile(location), folder=top)
                )
                file.is_named |= is_named and found == path
                file.obstacle = obstacle
    _skip_repeats(list(files.values()))
    return list(files.values())


def _skip_repeats(files: list[ModelFile]) -> None:
    first: dict[str, ModelFile] = {}
    folders = {folder: os.path.realpath(folder) for folder in {os.path.dirname(file.path) for file in files}}
    # Of a link `m.onnx` and its target `blobs/abc`, the name that tells the kind wins.
    reachable = [file for file in files if file.obstacle is None]
    for file in sorted(reachable, key=lambda file: (not file.is_named, not file.suffix)):
        folder, name = os.path.split(file.path)
        real = os.path.realpath(file.path) if os.path.islink(file.path) else os.path.join(folders[folder], name)
        if first.setdefault(real, file) is not file:
            file.same_as = first[real]
            file.skip(f"the same file as {first[real].path}")
