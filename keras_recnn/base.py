"""What the layers and models share: a tensor type, registration, argument checks and saving."""

import inspect
import json
from collections.abc import Collection
from typing import Any, Self, TypeAlias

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


def without_dots(name: str) -> str:
    """A checkpoint's name as that of a layer with weights, in which PyTorch allows no dot."""
    return name.replace(".", "-")


class Layer(keras.Layer):
    """Keeps each argument of its constructor under that name, and is saved with their values.

    Keras's own record has only the arguments that were passed, as they were then. It would let a
    new default change a stored model.
    """

    def __init__(self, *, name: str | None = None, **kwargs: Any) -> None:
        super().__init__(name=name and without_dots(name), **kwargs)

    def add_fixed(self, name: str, *shape: int, start: Any = "zeros") -> keras.Variable:
        """A weight that is set from outside, and never trained."""
        return self.add_weight(shape, start, trainable=False, name=name)

    def get_config(self) -> dict[str, Any]:
        config = super().get_config()
        for kind in type(self).__mro__:
            if kind.__module__.startswith(__package__) and "__init__" in vars(kind):
                for name in inspect.getfullargspec(vars(kind)["__init__"]).args[1:]:
                    config[name] = keras.saving.serialize_keras_object(getattr(self, name))
        return dict(config)

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(**{name: keras.saving.deserialize_keras_object(v) for name, v in config.items()})


class Composite(Layer, keras.Model):
    """A model that is put together from a `trunk` and other parts, each in its own precision.

    Args:
        metadata: any JSON that should travel with the model, such as how its images are read.
    """

    def __init__(self, metadata: dict[str, Any] | None = None, **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "dtype": "float32"})
        self._metadata = json.dumps(metadata or {})  # As text, which Keras does not track.

    @property
    def metadata(self) -> dict[str, Any]:
        return dict(json.loads(self._metadata))

    @property
    def input_shape(self) -> tuple[Any, ...]:
        return tuple(self.trunk.input_shape)
