"""Many protobuf messages at once, as numpy columns; and which device holds what, for a folder of models.

Names load on first use, so that importing the package does not import numba or polars.
"""

import importlib
from typing import TYPE_CHECKING, Any

__version__ = "0.2.0"

if TYPE_CHECKING:
    from shardwire.analysis.export.writing import export
    from shardwire.analysis.inventory import Inventory, scan
    from shardwire.analysis.messages.extract import extract
    from shardwire.analysis.messages.rewrite import rewrite
    from shardwire.analysis.placement import Placement, place
    from shardwire.analysis.review.diff import diff
    from shardwire.analysis.review.sides import baseline
    from shardwire.batch.core import Batch
    from shardwire.batch.functions import concat, decode, encode
    from shardwire.batch.streams import iter_delimited, read_delimited, write_delimited
    from shardwire.codec.errors import DecodeError, EncodeError
    from shardwire.columns import Payloads, Ragged, Strings
    from shardwire.formats.messages import device_lists
    from shardwire.formats.onnx.remapping import remap_devices
    from shardwire.message import Message, message_type

_HOMES = {
    "analysis.review.diff": "diff",
    "analysis.export.writing": "export",
    "analysis.messages.extract": "extract",
    "analysis.messages.rewrite": "rewrite",
    "analysis.inventory": "Inventory scan",
    "analysis.placement": "Placement place",
    "analysis.review.sides": "baseline",
    "batch.core": "Batch",
    "batch.functions": "concat decode encode",
    "batch.streams": "iter_delimited read_delimited write_delimited",
    "codec.errors": "DecodeError EncodeError",
    "columns": "Payloads Ragged Strings",
    "formats.messages": "device_lists",
    "formats.onnx.remapping": "remap_devices",
    "message": "Message message_type",
}
_HOME_OF = {name: module for module, names in _HOMES.items() for name in names.split()}

__all__ = [
    "Batch",
    "DecodeError",
    "EncodeError",
    "Inventory",
    "Message",
    "Payloads",
    "Placement",
    "Ragged",
    "Strings",
    "baseline",
    "concat",
    "decode",
    "device_lists",
    "diff",
    "encode",
    "export",
    "extract",
    "iter_delimited",
    "message_type",
    "place",
    "read_delimited",
    "remap_devices",
    "rewrite",
    "scan",
    "write_delimited",
]

if not TYPE_CHECKING:  # or a type checker would accept any name

    def __getattr__(name: str) -> Any:
        if name not in _HOME_OF:
            raise AttributeError(f"module 'shardwire' has no attribute {name!r}")
        value = globals()[name] = getattr(importlib.import_module(f"shardwire.{_HOME_OF[name]}"), name)
        return value


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
