"""Messages and progress bars. They go to standard error, and results to standard output."""

import re
import sys
from collections.abc import Iterable
from contextlib import nullcontext
from typing import Any

from tqdm import tqdm

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def printable(text: str) -> str:
    """Spells out control characters, so that a file's name cannot drive the terminal."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)


def show(result: str = "") -> None:
    print(printable(result))


def say(message: str = "") -> None:
    with tqdm.external_write_mode(sys.stderr) if _watched() else nullcontext():
        print(printable(message), file=sys.stderr)


def _watched() -> bool:
    return sys.stderr.isatty() or "ipykernel" in sys.modules


def progress(
    label: str, total: int | None, items: Iterable[Any] | None = None, unit: str = "img"
) -> Any:
    """A bar with the time left. In a log file it is redrawn twice a minute."""
    pace = {"delay": 0.5} if _watched() else {"delay": 30, "mininterval": 30, "maxinterval": 60}
    return tqdm(items, label, total, leave=False, unit=unit, dynamic_ncols=True, **pace)


def counted(number: int, noun: str, ending: str = "s") -> str:
    return f"{number:,} {noun}{ending * (number != 1)}"


def human_bytes(count: float) -> str:
    return f"{count / 1e9:.1f} GB" if count >= 1e9 else f"{count / 1e6:.1f} MB"


def table(rows: Iterable[Iterable[object]]) -> str:
    """Aligned columns: the first to the left, the rest to the right."""
    cells = [[str(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join(
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in cells
    )
