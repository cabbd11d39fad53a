"""Tells what a file holds from its first bytes and its name.

Protobuf has no magic number, and many files parse as a type that they are not. So a kind is
recognised by the run of tags and names that its writer always starts with.
"""

import io
import re
from typing import NamedTuple

from shardwire.files import text_of
from shardwire.message import Message
from shardwire.protos._activity import XlaAutoClusteringActivity
from shardwire.protos._hlo import HloModuleProto, HloProto, HloSnapshot
from shardwire.protos._onnx_model import ModelProto
from shardwire.protos.tensorflow import XlaAutoClusteringSummary
from shardwire.sources.finding import ModelFile

HEAD_SIZE = 4096


class Format(NamedTuple):
    kind: str
    root: type[Message]  # what the bytes are, or what the text converts to
    is_text: bool = False


ONNX = Format("onnx", ModelProto)
HLO_MODULE, HLO, SNAPSHOT = (Format("hlo", root) for root in (HloModuleProto, HloProto, HloSnapshot))
SUMMARY, ACTIVITY = (Format("clusters", root) for root in (XlaAutoClusteringSummary, XlaAutoClusteringActivity))
ONNX_TEXT, HLO_TEXT, LOG = (form._replace(is_text=True) for form in (ONNX, HLO_MODULE, SUMMARY))

_VARINT = rb"[\x80-\xff]{0,9}[\x00-\x7f]"
_NAME = _VARINT + rb"[\x20-\xff]+"
_COMPUTATION = rb"\x1a%b(?:\x0a%b)?\x12%b(?:\x0a%b)?\x12%b" % (_VARINT, _NAME, _VARINT, _NAME, _NAME)
_MODULE = rb"(?:\x0a%b)?(?:\x12%b)?%b" % (_NAME, _NAME, _COMPUTATION)
_COUNTS = rb"(?:\x08%b)?(?:\x10%b)?" % (_VARINT, _VARINT)
_SUMMARY = rb"%b[\x1a\x22]%b\x0a%b\x10%b(?:[\x1a\x22]|\Z)" % (_COUNTS, _VARINT, _NAME, _VARINT)
_SIGNATURES = {
    form: re.compile(pattern)
    for form, pattern in {
        HLO_MODULE: _MODULE,
        HLO: rb"\x0a%b%b" % (_VARINT, _MODULE),
        SNAPSHOT: rb"(?:\x0a%b){2}%b" % (_VARINT, _MODULE),
        SUMMARY: _SUMMARY,
        ACTIVITY: rb"%b\x1a%b%b" % (_COUNTS, _VARINT, _SUMMARY),
        ONNX: rb"\x08[\x01-\x3f](?:[\x12\x1a\x22](?:\x00|%b))*(?:\x28%b)?(?:\x32|\x3a%b[\x0a\x12])"
        % (_NAME, _VARINT, _VARINT),
    }.items()
}

# A file named like this is meant to be of that kind, so anything else in it is an error.
_PROMISES = {
    ".onnx": ONNX,
    ".hlo.pb": HLO,
    "hlo_module.pb": HLO_MODULE,
    "_optimizations.txt": HLO_TEXT,
    ".summary.pb": SUMMARY,
    ".activity.pb": ACTIVITY,
}
_BINARY_SUFFIXES = {".onnx", ".pb", ".binpb", ".hlo", ".hlopb", ".snapshot"}
_ONNX_TEXT_SUFFIXES = {".textproto", ".txtpb", ".prototxt", ".pbtxt", ".json", ".onnxjson"}
_PREAMBLE = re.compile(r"(?:\s+|(?:#|//|```).*|/\*(?s:.*?)\*/)*+")
# JSON's keys may come in any order, so a model starts with any of these.
_ONNX_TEXT = re.compile(
    r"""(?xi) [{\s"]* ir_?version "? \s* :
    | \{ \s* " (?: opset_?import " \s*:\s* \[ | producer_?name " (?s:.*) "ir_?version"
      | configuration " \s*:\s* \[ \s* \{ [^{}]* "num_?devices" [^{}]* \} (?s:.*) "(?: op|elem|data )_?type"
      | graph " \s*:\s* \{ \s* "(?: node|initializer|input|output|value_?info )" (?s:.*) "(?: op|elem|data )_?type" )
    """
)
_LOG_NAME = re.compile(r"\.(log|txt|out|err|info)\b|^std(err|out)|^[^.]*log[^.]*$")


class UnreadableError(Exception):
    """Why a file that should be a model cannot be read."""


def without_preamble(text: str) -> str:
    """Without the blank lines, comments and code fence at its start."""
    return _PREAMBLE.sub("", text, count=1)


def is_candidate(file: ModelFile) -> bool:
    """Whether a file is worth opening."""
    return file.is_named or file.suffix in _BINARY_SUFFIXES | _ONNX_TEXT_SUFFIXES or bool(_LOG_NAME.search(file.name))


def promised_format(file: ModelFile) -> Format | None:
    return next((form for ending, form in _PROMISES.items() if file.name.endswith(ending)), None)


def format_of(file: ModelFile, head: bytes) -> Format | None:
    """None for a file of some other kind. `LOG` is only a guess: the whole text must be searched."""
    promised = promised_format(file)
    if promised is ONNX and head.startswith(b"\x08"):
        return ONNX
    for form, signature in _SIGNATURES.items():
        if signature.match(head):
            return form
    with text_of(io.BytesIO(head)) as decoded:
        text = without_preamble(decoded.read())
    if text.startswith("version https://git-lfs") and (promised or file.suffix in _BINARY_SUFFIXES):
        raise UnreadableError("the file is a Git LFS pointer, not the model: run `git lfs pull`")
    if promised:
        if not head:
            raise UnreadableError("the file is empty")
        if re.match(r"(?i)<(!doctype|html|head|body|\?xml|!--)", text):
            raise UnreadableError("the file is an HTML page, not the model: download the raw file")
        if head.startswith(b"\x1f\x8b"):
            raise UnreadableError("the file is gzip-compressed: add .gz to its name")
        return promised
    if re.match(r"HloModule\s", text):
        return HLO_TEXT
    if _ONNX_TEXT.match(text):
        return ONNX_TEXT
    is_binary = file.suffix in _BINARY_SUFFIXES
    return LOG if not is_binary and (file.is_named or _LOG_NAME.search(file.name)) else None
