"""The ways in which an ONNX model is saved."""

import re

from shardwire.formats.declarations import PROTO_SUFFIXES, Encoding, Group
from shardwire.formats.onnx.containers import ModelProto
from shardwire.sources.contents import Contents, without_preamble
from shardwire.sources.file import ModelFile, UnreadableError
from shardwire.sources.signatures import ANYTHING, COUNT, FREE_TEXT, NAME, Expected, Signature

_TENSOR_NAMES = FREE_TEXT._replace(repeats=True)
_NODE = Expected(fields={1: _TENSOR_NAMES, 2: _TENSOR_NAMES, 3: FREE_TEXT, 4: NAME._replace(settles=True)})
_INITIALIZER = Expected(fields={1: ANYTHING._replace(repeats=True), 2: Expected(numbers=range(1, 64), settles=True)})
_VALUE_INFO = Expected(fields={1: NAME, 2: Expected(after=1, settles=True)})
_GRAPH = {1: _NODE, 2: FREE_TEXT, 5: _INITIALIZER, 10: FREE_TEXT, **dict.fromkeys([11, 12, 13], _VALUE_INFO)}
_MODEL: Signature = {
    1: Expected(numbers=range(1, 64)),  # ir_version
    **dict.fromkeys([2, 3, 4, 6], FREE_TEXT._replace(after=1)),  # the producer, the domain and the description
    5: COUNT._replace(after=1),  # model_version
    7: Expected(fields=_GRAPH, after=1, settles=True),
    8: Expected(fields={1: NAME, 2: COUNT}, after=1, repeats=True),  # opset_import
    14: Expected(fields={1: FREE_TEXT, 2: FREE_TEXT}, after=1, repeats=True),  # metadata_props
}

# JSON's keys may come in any order, so a model starts with any of these.
_OPENING = re.compile(
    r"""(?xi) [{<\s"]* ir_?version "? \s* :
    | \{ \s* " (?: opset_?import " \s*:\s* \[ | producer_?name " (?s:.*) "ir_?version"
      | configuration " \s*:\s* \[ \s* \{ [^{}]* "num_?devices" [^{}]* \} (?s:.*) "(?: op|elem|data )_?type"
      | graph " \s*:\s* \{ \s* "(?: node|initializer|input|output|value_?info )" (?s:.*) "(?: op|elem|data )_?type" )
    """
)
_GRAPH_OPENING = re.compile(
    r"""(?xi) \bgraph "? \s* :? \s* [{<] (?: \s | \#.* )*+ "?
    (?: (?: node|name|(?:sparse_?)?initializer|doc_?string|input|output|value_?info
          | quantization_?annotation|metadata_?props ) \b
      | \w* \s* \Z )
    """
)
_TYPE_KEY = re.compile(r'(?:op|elem|data)(?:_t|T)ype"?\s*:')
_OWN_SYNTAX = (".onnxtxt", ".onnxtext")


def _with_graphs(group: Group) -> Group:
    return group.keeping(group.rows.present("graph"), "the model has no graph: it is cut short, or not an ONNX model")


def _spells_out_a_graph(text: str) -> bool:
    """Settings and notes may mention an IR version and a graph too, but give no node or tensor."""
    if not _GRAPH_OPENING.search(text):
        return False
    is_cut_short = text.count("{") > text.count("}")
    return is_cut_short or _TYPE_KEY.search(text) is not None


def _from_text(file: ModelFile, contents: Contents) -> list[bytes]:
    text = contents.text()
    opening = without_preamble(text)[:1]
    is_onnx_syntax = opening == "<" or file.name.endswith(_OWN_SYNTAX)
    if not (is_onnx_syntax or file.is_named or _spells_out_a_graph(text)):
        return []
    try:
        import onnx
        import onnx.parser
    except ImportError:
        raise ImportError("an ONNX model in text form needs `pip install onnx`; or save it as .onnx") from None
    try:
        if is_onnx_syntax:
            return [onnx.parser.parse_model(text).SerializeToString()]
        form = "json" if opening == "{" else "textproto"
        return [onnx.load_model_from_string(text, form).SerializeToString()]
    except Exception as error:  # Each of its parsers has errors of its own.
        raise UnreadableError(f"onnx cannot parse it: {' '.join(str(error).split())[:200]}") from None


BINARY = Encoding(
    suffixes=[".onnx", *PROTO_SUFFIXES],
    promises=[".onnx"],
    signatures=[_MODEL],
    message=ModelProto,
    sift=_with_graphs,
)
TEXT = Encoding(
    suffixes=[".textproto", ".txtpb", ".prototxt", ".pbtxt", ".json", ".onnxjson", *_OWN_SYNTAX],
    promises=_OWN_SYNTAX,
    opening=_OPENING,
    load=_from_text,
    message=ModelProto,
    sift=_with_graphs,
)
