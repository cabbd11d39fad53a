"""From paths to models."""

from collections.abc import Callable, Iterable
from itertools import filterfalse
from typing import Any

from shardwire.analysis.scan_result import ScanResult
from shardwire.formats.declarations import Options
from shardwire.formats.loading import load_groups, recognizer_of
from shardwire.formats.models import Models
from shardwire.formats.registry import FORMATS, format_of_kind
from shardwire.sources.file import ModelFile, with_parts
from shardwire.sources.finding import Paths, find_files

Progress = Callable[[list[ModelFile]], Iterable[ModelFile]]


def find_models(paths: Paths, ignore: Callable[[str], bool] = lambda name: False) -> list[ModelFile]:
    return find_files(paths, _adopted, recognizer_of(FORMATS).is_worth_opening, ignore)


def _adopted(item: Any) -> ModelFile | None:
    return next(filter(None, (each.adopt(item) for each in FORMATS if each.adopt)), None)


def survey(paths: Paths, options: Options, ignore: Callable[[str], bool] = lambda name: False) -> list[ModelFile]:
    """The files, of which those that are still `ok` are to be read."""
    files = find_models(paths, ignore)
    for each in FORMATS:
        if each.choose:
            each.choose(files, options)
    return files


def read_files(files: list[ModelFile], options: Options, progress: Progress = iter) -> ScanResult:
    companions = [companion for file in files for companion in file.companions.values()]
    is_companion = set(companions).__contains__
    groups = _read(filterfalse(is_companion, progress(files)), options)
    # A reader sets a companion back to `ok` if it proves to be a model of its own.
    groups += _read([file for file in companions if file.status == "ok"], options)
    return ScanResult(with_parts(files), groups)


def _read(files: Iterable[ModelFile], options: Options) -> list[Models]:
    read = (format_of_kind(group.files[0].kind).read(group, options) for group in load_groups(files, FORMATS))
    return [models for models in read if models.files]


def scan_paths(paths: Paths, options: Options, progress: Progress = iter) -> ScanResult:
    return read_files(survey(paths, options), options, progress)
