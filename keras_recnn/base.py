"""What every layer of the package shares: a tensor type, registration and argument checks."""

from collections.abc import Collection
from typing import Any, TypeAlias

import keras

Tensor: TypeAlias = Any
Shape: TypeAlias = tuple[Any, ...]

register = keras.saving.register_keras_serializable(package="keras_recnn")


def check_choice(name: str, value: str, choices: Collection[str]) -> str:
    if value not in choices:
        raise ValueError(f"`{name}` needs one of {', '.join(choices)}, but got {value!r}.")
    return value


def check_positive(name: str, value: int) -> int:
    if isinstance(value, bool) or not isinstance(value, int) or value < 1:
        raise ValueError(f"`{name}` needs a positive integer, but got {value!r}.")
    return value


def check_map(layer: keras.Layer, shape: Shape) -> None:
    if len(shape) != 4 or None in shape[1:]:
        raise ValueError(
            f"{type(layer).__name__} needs a [batch, height, width, channels] input of known "
            f"height, width and channels, but got {tuple(shape)}. Give the model a fixed "
            "`input_shape`."
        )


def child_policy(layer: keras.Layer) -> dict[str, Any]:
    """Arguments that make a sublayer compute in its parent's precision."""
    return {"dtype": layer.dtype_policy}
