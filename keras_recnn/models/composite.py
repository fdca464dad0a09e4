"""Saving for a model that is put together from parts."""

import json
from typing import Any, ClassVar, Self

import keras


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
