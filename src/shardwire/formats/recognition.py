"""Tells which encoding a file has, from its name and its first bytes."""

import re
from collections.abc import Mapping

from shardwire.compression import GZIP
from shardwire.formats.declarations import Encoding
from shardwire.sources.contents import Head
from shardwire.sources.file import ModelFile, UnreadableError
from shardwire.sources.signatures import has_signature

RIEGELI = b"\x83\xaf\x70\xd1\x0d\x88\x4a\x3f"
RIEGELI_ADVICE = "the file is in riegeli's record format: dump the program as text, or as one plain proto"
_TELLING_SIZE = 64  # With fewer bytes than this, a damaged file may still be anything.
_APPLE_DOUBLE = b"\x00\x05\x16\x07"  # macOS keeps a file's attributes in `._name` on other systems' disks
_SIDE_FILES = ("._", ".#")  # those, and Emacs's locks
_WEB_PAGE = re.compile(r"(?i)<(!doctype|html|head|body|\?xml|!--)")


class Recognizer:
    def __init__(self, kinds: Mapping[Encoding, str]) -> None:
        """Takes each encoding with the kind of its format."""
        self.kinds = kinds
        self._suffixes = {suffix for encoding in kinds for suffix in encoding.suffixes}
        self._binary_suffixes = {suffix for encoding in kinds if encoding.signatures for suffix in encoding.suffixes}
        self._promises = {ending: encoding for encoding in kinds for ending in encoding.promises}
        self._names = [name for each in kinds for name in (each.names, each.searched_names) if name]
        self._searched = {encoding.searched_names: encoding for encoding in kinds if encoding.searched_names}

    def is_worth_opening(self, file: ModelFile) -> bool:
        if file.name.startswith(_SIDE_FILES) and not file.is_named:
            return False
        return file.is_named or file.suffix in self._suffixes or any(name.search(file.name) for name in self._names)

    def promised(self, file: ModelFile) -> Encoding | None:
        return next((encoding for ending, encoding in self._promises.items() if file.name.endswith(ending)), None)

    def is_named_like_a_model(self, file: ModelFile) -> bool:
        has_models_name = file.suffix in self._binary_suffixes or self.promised(file) is not None
        return file.is_named or (has_models_name and not file.name.startswith(_SIDE_FILES))

    def encoding_of(self, file: ModelFile, head: Head) -> Encoding | None:
        """None for a file of some other kind. An encoding that is searched for is only a guess."""
        if head.data.startswith(_APPLE_DOUBLE):
            return None
        promised = self.promised(file)
        for encoding in sorted(self.kinds, key=lambda encoding: encoding is not promised):
            if any(has_signature(head, signature) for signature in encoding.signatures):
                return encoding

        is_binary = file.suffix in self._binary_suffixes
        if head.damage and len(head.data) < _TELLING_SIZE and self.is_named_like_a_model(file):
            raise head.damage
        if head.text.startswith("version https://git-lfs") and (promised or is_binary):
            raise UnreadableError("the file is a Git LFS pointer, not the model: run `git lfs pull`")
        if promised:
            _refuse_stand_ins(head)
            return promised
        for encoding in self.kinds:
            if encoding.opening and any(map(encoding.opening.match, head.beginnings)):
                return encoding
        for name, encoding in self._searched.items():
            if not is_binary and (file.is_named or name.search(file.name)):
                return encoding
        return None


def _refuse_stand_ins(head: Head) -> None:
    """What people get in place of a model."""
    if not head.data:
        raise UnreadableError("the file is empty")
    if _WEB_PAGE.match(head.text):
        raise UnreadableError("the file is an HTML page, not the model: download the raw file")
    if head.data.startswith(GZIP.magic):
        raise UnreadableError("the file is gzip-compressed: add .gz to its name")
    if head.data.startswith(RIEGELI):
        raise UnreadableError(RIEGELI_ADVICE)
