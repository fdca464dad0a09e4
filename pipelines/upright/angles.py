"""Arithmetic on the circle."""

from typing import Any

import numpy as np


def wrapped(degrees: Any) -> Any:
    """The same angles, from −180 up to 180."""
    return (degrees + 180) % 360 - 180


def error_figures(errors: np.ndarray) -> dict[str, float]:
    """Of angles that should be zero."""
    sizes = np.abs(wrapped(errors))
    within = {f"within_{limit}": float(np.mean(sizes <= limit)) for limit in (2, 5, 10)}
    return {"mean_error": float(sizes.mean()), "median_error": float(np.median(sizes)), **within}
