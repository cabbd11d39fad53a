"""Hands each group of files to the reader for its kind."""

from collections.abc import Iterable, Iterator, Mapping

from shardwire.placement.sizes import checked_size
from shardwire.sources import hlo_reader, kinds
from shardwire.sources.cluster_log import summaries_in_log
from shardwire.sources.clusters import read_clusters
from shardwire.sources.finding import ModelFile
from shardwire.sources.loading import load_groups
from shardwire.sources.models import Models
from shardwire.sources.onnx_reader import read_onnx
from shardwire.sources.text_models import hlo_from_text, onnx_from_text

_CONVERTERS = {kinds.LOG: summaries_in_log, kinds.ONNX_TEXT: onnx_from_text, kinds.HLO_TEXT: hlo_from_text}


def checked_symbols(dims: Mapping[str, int] | None) -> dict[str, int]:
    if not isinstance(dims, Mapping | None):
        raise TypeError(f"dims must be a dict from name to size, not {type(dims).__name__}")
    return {name: checked_size(size, f"the size of {name!r} in dims") for name, size in (dims or {}).items()}


def read_models(files: Iterable[ModelFile], symbols: Mapping[str, int]) -> Iterator[Models]:
    for group in load_groups(files, _CONVERTERS, hlo_reader.FIELDS):
        match group.format.kind:
            case "onnx":
                yield read_onnx(group, symbols)
            case "hlo":
                yield hlo_reader.read_hlo(group)
            case _:
                yield read_clusters(group)
