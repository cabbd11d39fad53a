"""From paths to models."""

from collections.abc import Callable, Iterable

from shardwire.analysis.scan_result import ScanResult
from shardwire.formats.declarations import Options
from shardwire.formats.loading import load_groups
from shardwire.formats.registry import FORMATS, format_of_kind
from shardwire.sources.file import ModelFile
from shardwire.sources.finding import Paths, find_files

Progress = Callable[[list[ModelFile]], Iterable[ModelFile]]


def survey(paths: Paths, options: Options, ignore: Callable[[str], bool] | None = None) -> list[ModelFile]:
    """The files, of which those that are still `ok` are to be read. None is opened."""
    files = find_files(paths, ignore)
    for each in FORMATS:
        if each.choose:
            each.choose(files, options)
    return files


def read_files(files: list[ModelFile], options: Options, progress: Progress = iter) -> ScanResult:
    groups = load_groups(progress(files), FORMATS)
    read = (format_of_kind(group.files[0].kind).read(group, options) for group in groups)
    return ScanResult(files, [models for models in read if models.files])


def scan_paths(paths: Paths, options: Options, progress: Progress = iter) -> ScanResult:
    return read_files(survey(paths, options), options, progress)
