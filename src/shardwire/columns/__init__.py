"""Immutable columns. Kernels trust their offsets, so whatever comes from outside is checked and copied."""

from shardwire.columns.ragged import Ragged
from shardwire.columns.records import Records, Stored
from shardwire.columns.strings import MaskedStrings, Payloads, Strings

__all__ = ["MaskedStrings", "Payloads", "Ragged", "Records", "Stored", "Strings"]
