"""Numbers and names for people to read."""

import re

# Control characters, and those that reorder or break lines.
UNPRINTABLE = "[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]"
BYTE_UNITS = ("B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB")


def printable(text: str) -> str:
    """Text from a file, with whatever a terminal would obey spelled out."""
    spelled = re.sub(UNPRINTABLE, lambda match: match.group().encode("unicode_escape").decode(), text)
    return spelled.encode(errors="backslashreplace").decode()


def clipped(text: str, width: int) -> str:
    """Both ends of a name tell more than its middle."""
    return text if len(text) <= width else f"{text[: width // 3]}…{text[width // 3 - width + 1 :]}"


def byte_unit(size: float) -> int:
    """An index into `BYTE_UNITS`."""
    return min(max(int(abs(size)).bit_length() - 1, 0) // 10, len(BYTE_UNITS) - 1)


def byte_size(size: int | None) -> str:
    if size is None:
        return "unknown"
    unit = byte_unit(size)
    return f"{size / 1024**unit:.1f} {BYTE_UNITS[unit]}" if unit else f"{size} B"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
