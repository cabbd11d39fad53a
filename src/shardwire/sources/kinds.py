"""Tells what a file holds from its first bytes and its name."""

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
from shardwire.sources.signatures import ANYTHING, COUNT, NAME, Expected, Head, Signature, has_signature


class Format(NamedTuple):
    kind: str
    root: type[Message]  # what the bytes are, or what the text converts to
    is_text: bool = False


ONNX = Format("onnx", ModelProto)
HLO_MODULE, HLO, SNAPSHOT = (Format("hlo", root) for root in (HloModuleProto, HloProto, HloSnapshot))
SUMMARY, ACTIVITY = (Format("clusters", root) for root in (XlaAutoClusteringSummary, XlaAutoClusteringActivity))
ONNX_TEXT, HLO_TEXT, LOG = (form._replace(is_text=True) for form in (ONNX, HLO_MODULE, SUMMARY))

_OPCODE = Expected(text=re.compile(rb"[a-z][a-z0-9-]*"), settles=True)
_COMPUTATION = Expected(fields={1: NAME, 2: Expected(fields={1: NAME, 2: _OPCODE})}, settles=True)
_MODULE: Signature = {1: NAME, 2: NAME, 3: _COMPUTATION}

_SIZE = COUNT._replace(after=1, settles=True)
_OP_AND_COUNT = Expected(fields={1: Expected(text=re.compile(rb"[A-Z_][\w>]*")), 2: _SIZE})
_NUMBERED_CLUSTER = Expected(fields={1: Expected(text=re.compile(rb"cluster_\d\w*")), 2: _SIZE})
_CLUSTER_WITH_OPS = Expected(fields={1: NAME, 2: COUNT, 3: _OP_AND_COUNT})
_SUMMARIES: list[Signature] = [
    {1: COUNT, 2: COUNT, 3: cluster, 4: _OP_AND_COUNT} for cluster in (_NUMBERED_CLUSTER, _CLUSTER_WITH_OPS)
]

_NODE = Expected(fields={1: NAME, 2: NAME, 3: NAME, 4: NAME._replace(settles=True)})
_INITIALIZER = Expected(fields={1: ANYTHING, 2: Expected(numbers=range(1, 64), settles=True)})
_VALUE_INFO = Expected(fields={1: NAME, 2: Expected(after=1, settles=True)})
_GRAPH = {1: _NODE, 2: NAME, 5: _INITIALIZER, 10: ANYTHING, **dict.fromkeys([11, 12, 13], _VALUE_INFO)}
_MODEL: Signature = {
    1: Expected(numbers=range(1, 64)),  # ir_version
    **dict.fromkeys([2, 3, 4, 5, 6, 8, 14], Expected(after=1)),
    7: Expected(fields=_GRAPH, after=1, settles=True),
}

_SIGNATURES: list[tuple[Format, Signature]] = [
    (HLO_MODULE, _MODULE),
    (HLO, {1: Expected(fields=_MODULE)}),
    (SNAPSHOT, {1: Expected(fields={1: Expected(fields=_MODULE)})}),
    (ONNX, _MODEL),
    *((SUMMARY, summary) for summary in _SUMMARIES),
    *((ACTIVITY, {1: COUNT, 2: COUNT, 3: Expected(fields=summary)}) for summary in _SUMMARIES),
]
_TELLING_SIZE = 64  # bytes
_APPLE_DOUBLE = b"\x00\x05\x16\x07"  # macOS keeps a file's attributes in `._name` on other systems' disks

# A file named like this is meant to be of that kind, so anything else in it is an error.
_PROMISES = {
    ".onnx": ONNX,
    ".hlo.pb": HLO,
    "hlo_module.pb": HLO_MODULE,
    "before_optimizations.txt": HLO_TEXT,
    "after_optimizations.txt": HLO_TEXT,
    ".onnxtxt": ONNX_TEXT,
    ".onnxtext": ONNX_TEXT,
    ".summary.pb": SUMMARY,
    ".activity.pb": ACTIVITY,
}
_BINARY_SUFFIXES = {".onnx", ".pb", ".binpb", ".hlo", ".hlopb", ".snapshot"}
_ONNX_TEXT_SUFFIXES = {".textproto", ".txtpb", ".prototxt", ".pbtxt", ".json", ".onnxjson", ".onnxtxt", ".onnxtext"}
_PREAMBLE = re.compile(r"(?:\s+|(?:#|//|```).*|/\*(?s:.*?)\*/)*+")
# JSON's keys may come in any order, so a model starts with any of these.
_ONNX_TEXT = re.compile(
    r"""(?xi) [{<\s"]* ir_?version "? \s* :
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


def is_named_like_a_model(file: ModelFile) -> bool:
    is_side_file = file.name.startswith(("._", ".#"))  # of macOS, and Emacs's lock
    return file.is_named or (not is_side_file and (file.suffix in _BINARY_SUFFIXES or bool(promised_format(file))))


def promised_format(file: ModelFile) -> Format | None:
    return next((form for ending, form in _PROMISES.items() if file.name.endswith(ending)), None)


def format_of(file: ModelFile, start: Head) -> Format | None:
    """None for a file of some other kind. `LOG` is only a guess: the whole text must be searched."""
    promised, head = promised_format(file), bytes(start.data)
    if head.startswith(_APPLE_DOUBLE):
        return None
    if promised is ONNX and head.startswith(b"\x08"):
        return ONNX
    for form, signature in _SIGNATURES:
        if has_signature(start, signature):
            return form
    if start.damage and len(head) < _TELLING_SIZE and is_named_like_a_model(file):
        raise start.damage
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
