"""What the layers and models share: a tensor type, registration, argument checks and saving."""

import json
from collections.abc import Collection
from typing import Any, ClassVar, Self, TypeAlias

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


class Composite(keras.Model):
    """Its constructor takes each of `PARTS` and `VALUES` by name, and keeps it under that name.

    Args:
        metadata: any JSON that should travel with the model, such as how its images are read.
    """

    PARTS: ClassVar[tuple[str, ...]]
    VALUES: ClassVar[tuple[str, ...]] = ()

    def __init__(self, metadata: dict[str, Any] | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._metadata = json.dumps(metadata or {})  # As text, which Keras does not track.

    @property
    def metadata(self) -> dict[str, Any]:
        return dict(json.loads(self._metadata))

    @property
    def input_shape(self) -> tuple[Any, ...]:
        return tuple(self.trunk.input_shape)

    def get_config(self) -> dict[str, Any]:
        parts = {n: keras.saving.serialize_keras_object(getattr(self, n)) for n in self.PARTS}
        return parts | {name: getattr(self, name) for name in ("name", "metadata", *self.VALUES)}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        parts = {name: keras.saving.deserialize_keras_object(config[name]) for name in cls.PARTS}
        return cls(**{**config, **parts})
