"""From a study's entry in the catalogue to the settings of each of its arms."""

import functools
import importlib.util
import tomllib
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import Any

from ..errors import UserError, match_name
from ..settings import (
    ClassifierConfig,
    DataSettings,
    SplitSettings,
    backbone_catalogue,
    flag,
    named_set,
    resolve,
)

_DATA_AND_SPLIT = {
    *DataSettings.flags(),
    *SplitSettings.flags(),
    "seed",
    "ignore_groups",
    "positive",
}


@functools.cache
def catalogue() -> dict[str, Any]:
    return tomllib.loads(files(__package__).joinpath("catalogue.toml").read_text("utf-8"))


@dataclass(frozen=True)
class Arm:
    name: str
    settings: dict[str, Any]
    against: str | None
    entry: dict[str, Any]
    untrained: str  # Why it is not trained, if it is not.


def arms_of(name: str, scale: str, given: dict[str, Any], only: list[str] | None) -> list[Arm]:
    """`given` has passed `check_settings`, and goes over the scale's settings."""
    study = catalogue()["studies"][name]
    varied = {key for arm in study["arms"] for key in arm.get("settings", {})}
    # The rotation study changes these in one arm, and compares it with the user's choice in others.
    if clash := sorted(given.keys() & varied - ({"backbone"} if name == "rotation" else set())):
        raise UserError(f"The study {name} sets {flag(clash[0])} itself.")
    base = {**catalogue()["scales"][scale], **study.get(scale, {})}
    if "backbone" in given and scale == "small":
        del base["image_size"]  # It was chosen for the small network.
    if "folds" in given:
        base.pop("test_fraction", None)
    names = [arm["name"] for arm in study["arms"]]
    chosen = {match_name(each, names, "arm") for each in only} if only else set(names)
    return [
        _arm(entry, base | given, given, entry.get("against", study.get("against")))
        for entry in study["arms"]
        if entry["name"] in chosen
    ]


def _arm(
    entry: dict[str, Any], shared: dict[str, Any], given: dict[str, Any], against: str | None
) -> Arm:
    if entry.get("defaults"):
        shared = {key: value for key, value in shared.items() if key in _DATA_AND_SPLIT}
    settings, untrained = {**shared, **entry.get("settings", {}), "lean": True}, ""
    settings.pop("folds", None)
    if entry.get("quoted"):
        untrained = "quoted from the paper"
    if backbone := entry.get("settings", {}).get("backbone"):
        record = backbone_catalogue()[backbone]
        size = ClassifierConfig.from_flat(settings).model.image_size
        settings["image_size"] = record.get("size") or min(size, record.get("max_size", size))
        if not record.keys() & {"hub", "file"}:
            settings["weights"] = "none"
        if "file" in record:
            file = Path(
                given.get("data_dir", DataSettings.data_dir), "weights", record["file"]
            ).absolute()
            settings["weights"] = str(file)
            untrained = "" if file.is_file() else f"needs weights/{file.name} in --data-dir"
        if record.get("builder") == "swin" and not importlib.util.find_spec("keras_hub"):
            untrained = "needs the `hub` extra"
    if not untrained:
        settings["learning_rate"] = resolve(settings).fit.learning_rate * entry.get("rate", 1)
    return Arm(
        entry["name"], settings, None if against == entry["name"] else against, entry, untrained
    )


def paper_set(name: str, dataset: str) -> str:
    """The paper's set whose figures stand beside ours: this one if it has it, else its first."""
    arms = catalogue()["studies"][name]["arms"]
    sets = [key for arm in arms for key in arm.get("paper", {})]
    return dataset if named_set(dataset) in sets else str(sets[0])
