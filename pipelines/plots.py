"""Every plot is a Matplotlib figure. Here it becomes a file, a picture or a part of a page."""

import io
import re
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import matplotlib
from markupsafe import Markup
from PIL import Image

from . import storage
from .console import printable

# Matplotlib's colours, and the variables of page.css that suit a light page and a dark one.
_PAGE_COLOURS = {
    **{"#1f77b4": "s0", "#ff7f0e": "s1", "#2ca02c": "s2", "#d62728": "s3"},
    **{"#000000": "soft", "#b0b0b0": "soft", "#cccccc": "rule", "#ffffff": "card"},
}

# A class's name may be in any script. A page's text is drawn by the browser, which has the fonts.
warnings.filterwarnings("ignore", r"Glyph \d+ .*missing from|.* does not support \w+ natively")


def plain(text: str, longest: int = 200) -> str:
    """Users' text as a label: on one line, not too long, and never read as a formula."""
    text = printable(" ".join(text.split()))
    return (text if len(text) <= longest else f"{text[: longest - 1]}…").replace("$", r"\$")


def draw_lines(axes: Any, lines: Mapping[str, tuple[Any, Any]], **legend: Any) -> None:
    """Each line by its name, with dots where it has few points."""
    drawn = [axes.plot(x, y, ".-" if len(x) <= 25 else "-")[0] for x, y in lines.values()]
    axes.grid(alpha=0.3)
    if len(lines) > 1:
        axes.legend(drawn, [plain(name, 36) for name in lines], **legend)


def save(figure: Any, file: Path) -> None:
    with storage.atomic(file) as partial:
        figure.savefig(partial)


def as_picture(figure: Any) -> Image.Image:
    figure.savefig(encoded := io.BytesIO(), format="png", pil_kwargs={"compress_level": 0})
    return Image.open(encoded).convert("RGB")


def as_svg(figure: Any) -> Markup:
    """An element for a page, in that page's colours. Matplotlib escapes the text in it."""
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "recnn"}):
        unsigned = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        figure.savefig(drawing := io.StringIO(), format="svg", transparent=True, metadata=unsigned)
    svg = "<svg" + drawing.getvalue().partition("<svg")[2]
    for colour, name in _PAGE_COLOURS.items():
        svg = re.sub(f"(?<=: ){colour}", f"var(--{name})", svg)
    return Markup(svg)
