"""The arguments of every command.

Nothing heavy is imported, so `--help` answers at once, and so does a mistake in a setting or in the
name of a run. A parser's `command` is a module of `commands`, and its function if not `main`.
"""

import argparse
from collections.abc import Callable, Collection
from importlib.metadata import version
from pathlib import Path
from typing import Any, NoReturn

from ..errors import UserError, match_name
from ..exports import FORMATS
from ..runs.folder import RunFolder
from ..settings import (
    ClassifierConfig,
    DataSettings,
    RunConfig,
    StraightenerConfig,
    check_settings,
    flag,
)
from ..settings.fields import kind_of

# From a name, a help text, a usage line and any options of argparse to the parser of a command.
Command = Callable[..., argparse.ArgumentParser]

# The groups of a classifier's settings, in the order of `--help`.
GROUPS = ("data", "model", "rotation", "classes", "split", "folds", "fit", "ablation")
_ANSWERING = ("views", "positive", "sensitivity", "specificity")  # They need no training.


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message[0].upper()}{message[1:]}; see `{self.prog} --help`.")


def _checked(check: Callable[[str], object]) -> type[argparse.Action]:
    """An action that stores its value once `check` has raised nothing on it."""

    class Checked(argparse.Action):
        def __call__(self, parser: Any, namespace: Any, value: Any, option: Any = None) -> None:
            for each in value if isinstance(value, list) else [value]:
                check(each)
            setattr(namespace, self.dest, value)

    return Checked


_RUN = _checked(RunFolder.finished_at)
_RUN_OR_FILE = _checked(lambda path: Path(path).is_file() or RunFolder.finished_at(path))


def _setting(name: str, of: type[RunConfig] = ClassifierConfig) -> type[argparse.Action]:
    return _checked(lambda value: check_settings({name: value}, of))


def _add_settings(
    parser: Any, names: Collection[str], of: type[RunConfig] = ClassifierConfig
) -> None:
    for name, field in of.flags().items():
        if name in names:
            rules, kind = field.metadata, kind_of(field)
            metavar = rules["metavar"] or "|".join(
                rules.get("choices", "N" if kind is int else "X")
            )
            how: dict[str, Any] = {"action": _setting(name, of), "metavar": metavar}
            how = {"action": "store_true"} if kind is bool else how
            parser.add_argument(flag(name), dest=name, default=None, help=rules["help"], **how)


def _add_training(parser: argparse.ArgumentParser) -> None:
    groups = ClassifierConfig.groups()
    for name in GROUPS:
        section = parser.add_argument_group(groups[name].TITLE)
        if name == "folds":
            section.add_argument(
                "--protocol", metavar="paper", help="the paper's runs for a named set"
            )
            section.add_argument(
                "--repeats", type=int, metavar="N", help="one run for each of N seeds"
            )
        _add_settings(section, groups[name].flags())


def _add_run_folder(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", metavar="RUN", help="the run folder (default: a new one in runs/)")
    parser.add_argument("--resume", action="store_true", help="continue an interrupted run")


def _commands_of(parser: argparse.ArgumentParser) -> Command:
    commands = parser.add_subparsers(
        dest="command", required=True, metavar="COMMAND", prog=parser.prog
    )

    def command(name: str, text: str, usage: str, **options: Any) -> argparse.ArgumentParser:
        description = f"{text[0].upper()}{text[1:]}."
        return commands.add_parser(
            name,
            help=text,
            description=description,
            usage=f"%(prog)s {usage}",
            allow_abbrev=False,
            **options,
        )

    return command


def _add_straightening(command: Command) -> None:
    own_defaults = {"argument_default": argparse.SUPPRESS}  # Those of the Python function.
    straighten = command(
        "straighten",
        "write upright copies of photos",
        "PATH [PATH ...] [--out DIR] [options]",
        **own_defaults,
    )
    add = straighten.add_argument
    add("paths", nargs="+", metavar="PATH", help="a photo, or a folder of them")
    add("--out", metavar="DIR", help="for the copies (default: only say what would be done)")
    add("--csv", metavar="FILE", help="write the table here (default: print it)")
    add("--model", metavar="RUN", help="a run of `recnn upright train` (default: the shipped one)")
    add(
        "--mode",
        metavar="any|quarters|tilt",
        help="any angle (default), quarter turns only, or tilts up to 20° only",
    )
    add("--keep-whole", action="store_true", help="enlarge the frame instead of cropping")
    add("--min-confidence", type=float, metavar="X", help="leave photos below it (default: 0.5)")

    upright = _commands_of(
        command("upright", "train, measure or export a straightener", "COMMAND ...")
    )
    train = upright("train", "learn from upright photos, with no labels", "--dataset DIR [options]")
    train.add_argument("--dataset", metavar="DIR", help="a folder of upright photos")
    _add_run_folder(train)
    _add_settings(train, ["skip_unreadable"], StraightenerConfig)
    for name in ("model", "split", "fit"):
        group = StraightenerConfig.groups()[name]
        _add_settings(train.add_argument_group(group.TITLE), group.flags(), StraightenerConfig)
    train.set_defaults(command="train:main_upright")

    evaluate = upright(
        "evaluate",
        "turn upright photos, and measure the errors",
        "[RUN] [--dataset DIR] [options]",
        **own_defaults,
    )
    add = evaluate.add_argument
    add("--dataset", metavar="DIR", help="upright photos (default: the run's test split)")
    add("--photos", type=int, metavar="N", help="use a sample of this many")
    add("--search", metavar="bayes|exhaustive", help="for a detector (default: bayes)")
    add("--halve", action="store_true", help="halve and re-save each photo after turning it")
    add("--seed", type=int, metavar="N", help="fixes the sample and the angles")
    evaluate.set_defaults(command="evaluate_upright")

    retrieve = upright(
        "retrieve",
        "measure retrieval with turned queries",
        "[RUN] --dataset DIR [options]",
        **own_defaults,
    )
    retrieve.add_argument(
        "--dataset", required=True, metavar="DIR", help="photos named as in Holidays"
    )
    retrieve.add_argument("--backbone", metavar="NAME", help="for the features (default: resnet18)")
    retrieve.add_argument(
        "--step", type=int, metavar="N", help="degrees between angles (default: 30)"
    )
    retrieve.set_defaults(command="retrieve")

    export = upright("export", "write a straightener as a SavedModel", "[RUN] --out DIR")
    export.add_argument("--out", required=True, metavar="DIR", help="a folder of numbered versions")
    export.set_defaults(command="export:main_upright")
    for each in (evaluate, retrieve):
        each.add_argument("--out", metavar="DIR", help="for the results (default: in evaluations/)")
    for each in (evaluate, retrieve, export):
        each.add_argument(
            "run", nargs="?", metavar="RUN", help="a run folder (default: the shipped one)"
        )
    for each in (straighten, evaluate, retrieve, export):
        each.add_argument(
            "--weights",
            metavar="FILE",
            help="a copy of the shipped one's backbone, for use offline",
        )


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(
        "recnn", description="Image classifiers that answer the same however a picture is turned."
    )
    parser.add_argument(
        "--version", action="version", version=f"keras-recnn {version('keras-recnn')}"
    )
    command = _commands_of(parser)
    train = command(
        "train", "train a classifier; with no arguments, the demo", "[--dataset DATA] [options]"
    )
    _add_run_folder(train)
    _add_training(train)

    study = command(
        "study", "rerun an experiment of the RE-CNN paper", "NAME [--dataset DATA] [options]"
    )
    study.add_argument("name", nargs="?", metavar="NAME", help="leave it out to list the studies")
    study.add_argument("--out", metavar="DIR", help="for tables and runs (default: studies/DATA)")
    study.add_argument(
        "--scale",
        default="small",
        metavar="small|paper",
        help="a small network (default), or the paper's recipe",
    )
    study.add_argument("--arms", nargs="+", metavar="ARM", help="only these rows of the table")
    _add_training(study)

    evaluate = command("evaluate", "score a run, or compare several", "RUN [RUN ...] [options]")
    evaluate.add_argument("runs", nargs="+", action=_RUN, metavar="RUN", help="a run folder")
    evaluate.add_argument(
        "--angles", action="store_true", help="turn each image through the circle"
    )
    evaluate.add_argument(
        "--angle-images", type=int, metavar="N", help="turn only this many images"
    )
    evaluate.add_argument("--by", metavar="COLUMN", help="figures for each of a column's values")
    _add_settings(evaluate, _ANSWERING)
    outside = evaluate.add_argument_group("an outside set, in place of the run's test split")
    _add_settings(outside, DataSettings.flags().keys() - {"bands", "nodata", "multi_label"})

    predict = command("predict", "classify files and folders", "RUN PATH [PATH ...] [options]")
    predict.add_argument(
        "run", action=_RUN_OR_FILE, metavar="RUN", help="a run folder, or an exported .onnx file"
    )
    predict.add_argument("paths", nargs="+", metavar="PATH", help="an image, a folder or a table")
    predict.add_argument("--csv", metavar="FILE", help="write the table here (default: print it)")
    predict.add_argument("--heatmaps", metavar="DIR", help="paint the evidence over each image")
    _add_settings(predict, _ANSWERING)
    _add_settings(
        predict.add_argument_group("for a table of images"),
        ["images", "path_column", "group_column", "worksheet"],
    )

    export = command(
        "export", "write a run's model in another format", "RUN --format FORMAT --out PATH"
    )
    export.add_argument("run", action=_RUN, metavar="RUN", help="a run folder")
    export.add_argument(
        "--format",
        required=True,
        action=_checked(lambda name: match_name(name, FORMATS, "format")),
        metavar="|".join(FORMATS),
    )
    export.add_argument(
        "--out", required=True, metavar="PATH", help="a new file, or a folder of versions"
    )
    export.add_argument(
        "--check-on", metavar="DIR", help="images to check it on (default: test images)"
    )
    export.add_argument("--heatmap", action="store_true", help="also return each answer's evidence")
    _add_settings(export, _ANSWERING)

    inspect = command("inspect", "show what training would read", "DATA [options]")
    inspect.add_argument(
        "dataset", action=_setting("dataset"), metavar="DATA", help="as for `recnn train --dataset`"
    )
    inspect.add_argument(
        "--sheet", metavar="FILE", help="the contact sheet (default: NAME-contact-sheet.jpg)"
    )
    _add_settings(
        inspect,
        {*DataSettings.flags(), "field", "image_size", "seed", "test_fraction", "val_fraction"}
        - {"dataset"}
        | {"frame", "normal"},
    )

    scene = command(
        "map",
        "tile a large image or GeoTIFF into a map of classes",
        "RUN SCENE --out FILE [options]",
    )
    scene.add_argument(
        "run", action=_RUN_OR_FILE, metavar="RUN", help="a run folder, or an exported .onnx file"
    )
    scene.add_argument("scene", metavar="SCENE", help="the large image")
    scene.add_argument("--out", required=True, metavar="FILE", help="the class map, a new GeoTIFF")
    scene.add_argument(
        "--tile", type=int, metavar="N", help="side of a tile (default: as in training)"
    )
    scene.add_argument(
        "--stride", type=int, metavar="N", help="pixels between tiles (default: the tile)"
    )
    _add_settings(scene, ["views"])

    _add_straightening(command)

    cache = command("cache", "show or clear the cache of resized images", "[clear]")
    cache.add_argument("action", nargs="?", choices=("list", "clear"), default="list")
    cache.set_defaults(command="listings:main_cache")
    command("backbones", "list the backbones", "").set_defaults(command="listings:main_backbones")
    return parser
