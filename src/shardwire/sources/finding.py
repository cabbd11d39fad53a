"""From what a user gives to a list of files, going by names alone."""

import errno
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from shardwire.batch.forks import require_polars_threads
from shardwire.remote import is_url
from shardwire.sources.archives import ARCHIVE_NAME, members_of
from shardwire.sources.file import ModelFile, UnreadableError
from shardwire.sources.listing import list_url
from shardwire.sources.source import InMemory, LocalFile
from shardwire.sources.walking import WILDCARD, files_under, matches_of

# A path, a URL, text, or a framework's object; a list of these; or a dict from label to either.
Paths = Any
Adopt = Callable[[Any], ModelFile | None]  # makes a file in memory of a framework's object

_LONGEST_PATH = 4096


def labelled(paths: Paths) -> list[tuple[str | None, Any]]:
    """Each thing that was given, with its label if it has one."""
    if isinstance(paths, Mapping):
        lists = {str(label): [item for _, item in labelled(given)] for label, given in paths.items()}
        return [
            (label if len(items) == 1 else f"{label}/{place + 1}", item)
            for label, items in lists.items()
            for place, item in enumerate(items)
        ]
    is_one = isinstance(paths, str | bytes | os.PathLike) or not isinstance(paths, Iterable)
    return [(None, item) for item in ([paths] if is_one else paths)]


def find_files(
    paths: Paths,
    adopt: Adopt = lambda item: None,
    is_promising: Callable[[ModelFile], bool] = lambda file: bool(file.suffix),
    ignore: Callable[[str], bool] = lambda name: False,
) -> list[ModelFile]:
    """Every file under the paths. One that is reached again, through a link, is skipped."""
    require_polars_threads()  # Every use of model files starts here, and ends in tables.
    scopes: dict[str | None, dict[str, ModelFile]] = {}  # Under two labels, one file is two.
    folders: dict[str | None, set[str]] = {}
    for place, (label, item) in enumerate(labelled(paths)):
        scope = scopes.setdefault(label, {})
        for file in _files_of(item, place, adopt, folders.setdefault(label, set())):
            if not ignore(file.own_name):
                key = os.path.normpath(file.source.location) if isinstance(file.source, LocalFile) else file.path
                scope.setdefault(key, file).is_named |= file.is_named
    for label, scope in scopes.items():
        if label is not None:
            _relabel(scope.values(), label)
        _skip_repeats(list(scope.values()), is_promising)
    files = [file for scope in scopes.values() for file in scope.values()]
    for number, file in enumerate(files):
        file.number = number
    return files


def _files_of(item: Any, place: int, adopt: Adopt, visited: set[str]) -> Iterator[ModelFile]:
    if isinstance(item, InMemory) or (isinstance(item, str) and "\n" in item and not os.path.lexists(item[:4096])):
        source = item if isinstance(item, InMemory) else InMemory(item.encode(errors="replace"))
        yield _in_memory(ModelFile(0, "text", source), place)
    elif isinstance(item, str | bytes | os.PathLike):
        path = os.fsdecode(item)
        if "\0" in path or len(path) > _LONGEST_PATH:
            raise ValueError("expected a path, not the contents of a file: save the model first")
        for file in _remote_files(path) if is_url(path) else _local_files(path, visited):
            yield from _members(file) if file.is_named and ARCHIVE_NAME.search(file.own_name) else [file]
    elif adopted := adopt(item):
        yield _in_memory(adopted, place)
    else:
        raise TypeError(f"expected a path, a URL, text, or JAX's Lowered or Compiled, not {type(item).__name__}")


def _in_memory(file: ModelFile, place: int) -> ModelFile:
    file.path = f"<{file.path} {place + 1}>" if place else f"<{file.path}>"
    file.is_named = True
    return file


def _local_files(path: str, visited: set[str]) -> Iterator[ModelFile]:
    path = path if os.path.lexists(path) else os.path.expanduser(path)
    is_named = os.path.lexists(path)
    matches = [path] if is_named else matches_of(path)
    if not matches:
        raise FileNotFoundError(errno.ENOENT, "no file or folder matches", path)
    top = path if os.path.isdir(path) else os.path.dirname(path if is_named else WILDCARD.split(path)[0])
    here = os.getcwd()
    for match in matches:
        for found, obstacle in files_under(match, visited):
            source = LocalFile(os.path.join(here, found))
            yield ModelFile(0, found, source, is_named=is_named and found == path, folder=top, obstacle=obstacle)


def _remote_files(url: str) -> Iterator[ModelFile]:
    folder, sources = list_url(url)
    for path, source in sources.items():
        own_name = os.path.basename(path.partition("::")[0] if "://" in path.partition("::")[0] else path)
        yield ModelFile(0, path, source, own_name, is_named=not folder, folder=folder or os.path.dirname(path))


def _members(archive: ModelFile) -> list[ModelFile]:
    try:
        members = members_of(archive.source, archive.own_name)
    except (UnreadableError, OSError) as obstacle:
        archive.obstacle = obstacle.with_traceback(None)
        return [archive]
    return [ModelFile(0, f"{archive.path}/{path}", source, folder=archive.path) for path, source in members.items()]


def _relabel(files: Iterable[ModelFile], label: str) -> None:
    for file in files:
        file.label = label
        inner_path = file.path[len(file.folder) :].lstrip("/" + os.sep)
        file.path, file.folder = (label, "") if file.is_named else (f"{label}/{inner_path}", label)


def _skip_repeats(files: list[ModelFile], is_promising: Callable[[ModelFile], bool]) -> None:
    first: dict[str, ModelFile] = {}
    locations = {
        file: file.source.location for file in files if isinstance(file.source, LocalFile) and file.obstacle is None
    }
    folders = {folder: os.path.realpath(folder) for folder in set(map(os.path.dirname, locations.values()))}
    # Of a link `latest.ckpt` and its target `m.onnx`, the name that tells the kind wins.
    for file in sorted(locations, key=lambda file: (not file.is_named, not is_promising(file))):
        folder, name = os.path.split(location := locations[file])
        real = os.path.realpath(location) if os.path.islink(location) else os.path.join(folders[folder], name)
        if first.setdefault(real, file) is not file:
            file.same_as = first[real]
            file.skip(f"the same file as {first[real].path}")
