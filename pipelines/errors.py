"""The errors that the command line reports in a sentence instead of a traceback."""

import difflib
from collections.abc import Iterable, Sequence
from importlib import import_module
from types import ModuleType


class UserError(ValueError):
    """A mistake in the call or the data. Exit status 2."""


class ImageError(UserError):
    """One image cannot be used. The message gives the cause, and the caller adds the name."""


class RunError(RuntimeError):
    """The call was right but the work failed, as when training diverges. Exit status 1."""


def listing(items: Sequence[object], limit: int = 5) -> str:
    """The first few items, and how many more there are."""
    shown = ", ".join(str(item) for item in items[:limit])
    return shown if len(items) <= limit else f"{shown} and {len(items) - limit:,} more"


def match_name(given: str, names: Iterable[str], what: str) -> str:
    """The name that `given` means, whatever its letter case."""
    names = list(names)
    folded = [name for name in names if name.casefold() == given.strip().casefold()]
    if given in names or len(folded) == 1:
        return given if given in names else folded[0]
    close = difflib.get_close_matches(given, names, 1)
    hint = f"did you mean {close[0]!r}?" if close else f"choose from {listing(names, 12)}."
    raise UserError(f"There is no {what} {given!r}; {hint}")


def import_extra(module: str, extra: str, error: type[UserError] = UserError) -> ModuleType:
    try:
        return import_module(module)
    except ModuleNotFoundError as missing:
        raise error(
            f"This needs the `{extra}` extra: run `pip install '.[{extra}]'` in a clone of "
            "keras-recnn."
        ) from missing
