"""What a message type is, apart from where its definition came from."""

from shardwire.schema.descriptors import schema_of
from shardwire.schema.model import UNKNOWN_FIELDS, EnumSchema, FieldSchema, Schema
from shardwire.schema.selection import Selection

__all__ = ["UNKNOWN_FIELDS", "EnumSchema", "FieldSchema", "Schema", "Selection", "schema_of"]
