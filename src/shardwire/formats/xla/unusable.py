"""Names the files that people take for programs, with the step that gets a usable one."""

import re

from shardwire.formats.recognition import RIEGELI, RIEGELI_ADVICE
from shardwire.sources.contents import Contents
from shardwire.sources.file import ModelFile

_DUMP = "dump the program with XLA_FLAGS=--xla_dump_to=DIR"
_CACHE_NAME = re.compile(r"-[0-9a-f]{64}(-cache)?$")
_BYTECODE = b"ML\xefR"
_OUT_OF_MEMORY = re.compile(
    rb"RESOURCE_EXHAUSTED|Ran out of memory in memory space|Out of memory while trying to alloc"
)
_MODULE_AFTER_PREFIX = re.compile(rb"HloModule [\w.-]+,")
_SEARCHED = 1 << 22


def explain(file: ModelFile, contents: Contents | None) -> str | None:
    if _CACHE_NAME.search(file.name):
        return f"the file is an entry of JAX's compilation cache: turn the cache off, and {_DUMP}"
    if contents is None:
        return None
    head = contents.head
    if head.data.startswith(_BYTECODE):
        return "the file is StableHLO bytecode: save `lowered.as_text(debug_info=True)`, or an export's `mlir_module()`"
    if head.data.startswith(RIEGELI):
        return RIEGELI_ADVICE
    if file.is_named and (start := contents.start(_SEARCHED)):
        if _OUT_OF_MEMORY.search(start):
            return f"the file is a log of running out of memory, which does not hold the program: {_DUMP}"
        if _MODULE_AFTER_PREFIX.search(start):
            return "the file has HLO text among other text: keep only the module, with no prefix on its lines"
    return None
