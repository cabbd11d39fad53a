"""One message at a time: plain Python objects, read and written by the same kernels as batches."""

from shardwire.message.base import Message, message_type
from shardwire.message.declare import field, repeated

__all__ = ["Message", "field", "message_type", "repeated"]
