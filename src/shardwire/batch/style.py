"""The choices that shape a table."""

from dataclasses import dataclass
from typing import Literal

Unknown = Literal["auto", "keep", "drop"]
Enums = Literal["numbers", "names"]


@dataclass(frozen=True)
class Style:
    unknown: Unknown = "auto"
    enums: Enums = "numbers"
    well_known: bool = False

    def __post_init__(self) -> None:
        if self.unknown not in ("auto", "keep", "drop"):
            raise ValueError(f"unknown must be 'auto', 'keep' or 'drop', not {self.unknown!r}")
        if self.enums not in ("numbers", "names"):
            raise ValueError(f"enums must be 'numbers' or 'names', not {self.enums!r}")
        if self.well_known not in (False, True):
            raise ValueError(f"well_known must be False or True, not {self.well_known!r}")
