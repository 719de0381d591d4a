"""What all plots share: their look, the user's text, and the files that they are saved to."""

import math
from collections.abc import Sequence
from typing import Any

import matplotlib.mathtext
import matplotlib.style
import mplhep
from matplotlib.figure import Figure

SIGNAL, BACKGROUND, TOTAL = "#e42536", "#f89c20", "#3f6fd8"
POINTS: dict[str, Any] = {"fmt": "o", "color": "black", "markersize": 4.5, "elinewidth": 1.3, "capsize": 0}


def new_figure(width: float, height: float) -> Figure:
    # The style's own font is not on every machine. Matplotlib's is, and gives the same picture everywhere.
    fonts = {"font.family": "STIXGeneral", "mathtext.fontset": "stix", "font.size": 19, "legend.fontsize": 17}
    sizes = {"axes.labelsize": 21, "xtick.labelsize": 18, "ytick.labelsize": 18, "axes.titlesize": 19}
    lines = {"lines.linewidth": 2.2, "axes.linewidth": 1.3, "legend.frameon": False}
    matplotlib.style.use(["default", mplhep.style.ROOT, fonts | sizes | lines])
    return Figure((width, height), layout="constrained")


def grid_for(panels: int) -> tuple[int, int]:
    """The rows and columns that hold some panels."""
    across = panels if panels <= 3 else min(math.ceil(math.sqrt(panels)), 5)
    return math.ceil(panels / across), across


def typeset(text: str) -> str:
    """The user's text, with its mathematics if that can be typeset, and as it is if not."""
    try:
        matplotlib.mathtext.MathTextParser("path").parse(text)
    except ValueError:
        return text.replace("$", r"\$")
    return text


def per_bin(axis: str, width: float) -> str:
    """The title of the vertical axis. The unit is what the other axis has in square brackets."""
    if axis.endswith("]"):
        return typeset(f"Candidates / ({width:.4g} {axis.rpartition('[')[2].removesuffix(']')})")
    return f"Candidates / {width:.4g}"


def save(figure: Figure, paths: Sequence[str], mark: str) -> None:
    for path in paths:
        if path.endswith(".pdf"):
            figure.savefig(path, metadata={"Creator": mark, "CreationDate": None})
        else:
            figure.savefig(path, dpi=100, metadata={"Software": mark}, pil_kwargs={"compress_level": 3})
        figure.set_layout_engine("none")  # laying out again would take as long as drawing
