"""What all pictures share."""

import io

from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine

from shardwire.text import clipped, printable

MUTED = "#555555"  # for remarks


class Picture(Figure):
    def __init__(self, width: float, height: float) -> None:
        super().__init__((width, height), dpi=110, layout=ConstrainedLayoutEngine(h_pad=0.08, w_pad=0.1))

    def _repr_png_(self) -> bytes:
        """Jupyter shows a plain figure only once pyplot has been set up."""
        image = io.BytesIO()
        self.savefig(image, format="png")
        return image.getvalue()


def label(name: str, width: int = 70) -> str:
    """A name from a file. Without the backslashes, matplotlib would typeset what lies between dollars."""
    return clipped(printable(name), width).replace("$", r"\$")
