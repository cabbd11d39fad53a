"""Numbers and names for people to read."""

import html
import os
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

# Control characters, and those that reorder or break lines.
UNPRINTABLE = "[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]"
BYTE_UNITS = ("B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB")


def printable(text: str) -> str:
    """Text from a file, with whatever a terminal would obey spelled out."""
    if text.isprintable():
        return text
    spelled = re.sub(UNPRINTABLE, lambda match: match.group().encode("unicode_escape").decode(), text)
    return spelled.encode(errors="backslashreplace").decode()


def clipped(text: str, width: int) -> str:
    """Both ends of a name tell more than its middle."""
    return text if len(text) <= width else f"{text[: width // 3]}…{text[width // 3 - width + 1 :]}"


def start_of(text: str, width: int) -> str:
    return text if len(text) <= width else f"{text[: width - 1]}…"


def end_of(path: str, width: int) -> str:
    return path if len(path) <= width else f"…{path[1 - width :]}"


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


def html_table(title: str, heading: Sequence[str], rows: Iterable[Sequence[object]], *remarks: str) -> str:
    """For Jupyter. The classes keep MathJax away from what lies between dollars."""

    def tagged(tag: str, cells: Iterable[object]) -> str:
        texts = (html.escape(printable("" if cell is None else str(cell))) for cell in cells)
        return "".join(f'<{tag} style="text-align: left">{text}</{tag}>' for text in texts)

    body = "".join(f"<tr>{tagged('td', row)}</tr>" for row in rows)
    table = f"<table><thead><tr>{tagged('th', heading)}</tr></thead><tbody>{body}</tbody></table>" if body else ""
    parts = tagged("b", [title]), table, tagged("div", filter(None, remarks))
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def path_text(path: str) -> str:
    """A path need not be UTF-8, but text in a table must."""
    return os.fsencode(path).decode(errors="backslashreplace")


def one_of(words: Sequence[str]) -> str:
    """`a, b or c`"""
    *others, last = words
    return f"{', '.join(others)} or {last}" if others else last


def distinguishing(paths: Sequence[str]) -> list[str]:
    """The part of each path that differs from the others. A file that is alone in its folder goes by the folder."""
    folders, _, names = zip(*(path.rpartition("/") for path in paths), strict=True) if paths else ((), (), ())
    counts = Counter(folders)
    if len(counts) == 1:
        return list(names)
    parts = [folder.split("/") for folder in folders]
    for end in (0, -1):
        while parts and min(map(len, parts)) > 1 and len({each[end] for each in parts}) == 1:
            for each in parts:
                del each[end]
    return [
        "/".join(filter(None, each if folder and counts[folder] == 1 else [*each, name]))
        for each, folder, name in zip(parts, folders, names, strict=True)
    ]


def needed_for(program: Mapping[str, Any]) -> dict[str, float]:
    """From a row of `summary()`: the parts of its `total_bytes`, under the names that people read."""
    sizes = {
        "arguments": program["argument_bytes"],
        "outputs": program["output_bytes"] - program["alias_bytes"],
        "temporaries": program["temp_bytes"],
    }
    return {**sizes, "constants": program["total_bytes"] - sum(sizes.values())}
