"""One setting: its declaration, its flag and the check of its value. And the tables of data."""

import dataclasses
import functools
import importlib.util
import math
import os
import tomllib
import types
import typing
from pathlib import Path
from typing import Any

from ..errors import UserError, match_name

RECIPES = tomllib.loads(Path(__file__).with_name("recipes.toml").read_text("utf-8"))


def named_set(dataset: str) -> str | None:
    return dataset.lower() if dataset.lower() in RECIPES["sets"] else None


@functools.cache
def backbone_catalogue() -> dict[str, dict[str, Any]]:
    """The library's catalogue, read without importing the library, which would import Keras."""
    package = importlib.util.find_spec("keras_recnn")
    if package is None or package.origin is None:
        raise ModuleNotFoundError("keras_recnn is not installed.")
    catalogue = Path(package.origin).parent / "backbones" / "catalogue.toml"
    return tomllib.loads(catalogue.read_text("utf-8"))


def setting(default: Any, text: str, metavar: str | None = None, **rules: Any) -> Any:
    """A field with its help text. The rules are `choices`, `least`, `most` and `above`."""
    return dataclasses.field(default=default, metadata={"help": text, "metavar": metavar, **rules})


def flag(name: str) -> str:
    return "--" + name.removesuffix("_run").replace("_", "-")  # Python reserves the word `from`.


def kind_of(field: dataclasses.Field[Any]) -> Any:
    """A field's type, without the None that it may also be."""
    kind = typing.get_args(field.type)[0] if isinstance(field.type, types.UnionType) else field.type
    return typing.get_origin(kind) or kind


def checked(field: dataclasses.Field[Any], value: Any) -> Any:
    """The value in the field's own type. It may come as text, as on the command line."""
    if value is None and field.default is None:
        return None
    kind, rules = kind_of(field), field.metadata

    def refuse(needs: str) -> UserError:
        return UserError(f"{flag(field.name)} needs {needs}, but got {value!r}.")

    if kind is bool:
        if not isinstance(value, bool):
            raise refuse("True or False")
        return value
    if field.name == "positive" and isinstance(value, list | tuple):
        value = ",".join(map(str, value))
    if kind is str:
        text = os.fspath(value) if isinstance(value, os.PathLike) else str(value)
        if "choices" in rules and text.lower() not in rules["choices"]:
            raise refuse(f"one of {', '.join(rules['choices'])}")
        if not text:
            raise refuse("a value")
        if field.name == "backbone":
            return match_name(text, backbone_catalogue(), "backbone")
        return text.lower() if "choices" in rules else text
    if field.name in ("class_names", "grades"):
        listed = value.split(",") if isinstance(value, str) else list(map(str, value))
        if not (names := tuple(filter(None, map(str.strip, listed)))):
            raise refuse("names with commas between them")
        return names
    if kind is tuple:
        parts = value.replace(",", " ").split() if isinstance(value, str) else value
        if not parts or not all(str(part).isdecimal() and int(part) > 0 for part in parts):
            raise refuse("band numbers counted from 1, such as 4,3,2")
        return tuple(map(int, parts))

    words = {"least": "at least", "above": "above", "most": "at most"}
    limits = " and ".join(
        f"{word} {rules[rule]:,}" for rule, word in words.items() if rule in rules
    )
    needs = f"a {'whole ' if kind is int else ''}number {limits}".strip()
    try:
        number = kind(str(value))
    except ValueError:
        raise refuse(needs) from None
    in_range = rules.get("least", -math.inf) <= number <= rules.get("most", math.inf)
    if not (in_range and number > rules.get("above", -math.inf) and math.isfinite(number)):
        raise refuse(needs)
    return number
