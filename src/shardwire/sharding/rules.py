"""What a rule is, and the rules that hold for every format."""

import enum

MAX_DEVICES = 1 << 22
_MAX_EXPANDED = 1 << 30

ERROR, WARNING, NOTE = "error", "warning", "note"
FATAL = "fatal"  # an error that leaves no way to tell which device holds what


class Rule(enum.Enum):
    """A set of rules is a subclass, with a member `NAME = "label", severity` for each."""

    def __init__(self, label: str, severity: str) -> None:
        self.label = label
        self.is_fatal = severity == FATAL
        self.severity = ERROR if self.is_fatal else severity


class CommonRule(Rule):
    BROKEN_FILE = "broken-file", ERROR
    DEVICE_COUNT_MISMATCH = "device-count-mismatch", FATAL
    DEVICE_OUT_OF_RANGE = "device-out-of-range", FATAL
    TOO_MANY_DEVICES = "too-many-devices", FATAL
    EMPTY_SHARD = "empty-shard", WARNING
    UNEVEN_SPLIT = "uneven-split", NOTE


def check_expansion(count: int) -> None:
    """Before the devices of many shardings are listed."""
    if count > _MAX_EXPANDED:
        raise ValueError(f"the lists expand to {count:,} devices, over the limit of 2^30: take fewer rows at a time")
