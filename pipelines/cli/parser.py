"""The arguments of every command. Nothing heavy is imported, so `--help` answers at once."""

import argparse
import dataclasses
from collections.abc import Callable, Collection
from typing import Any, NoReturn

from ..config import Config, DataOptions, UprightConfig, flag, kind_of
from ..errors import UserError

# From a name, a help text and a usage line to the parser of a new command.
Command = Callable[[str, str, str], argparse.ArgumentParser]

_DATA = [field.name for field in dataclasses.fields(DataOptions)]
_MODEL = [
    "backbone",
    "weights",
    "recipe",
    "head",
    "field",
    "pose",
    "mirror",
    "views",
    "positive",
    "sensitivity",
    "image_size",
    "epochs",
    "seed",
    "test_fraction",
    "val_fraction",
]
_FOLDS = ["folds", "fold", "ignore_groups"]


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message[0].upper()}{message[1:]}; see `{self.prog} --help`.")


def _add_settings(parser: Any, names: Collection[str], of: type[DataOptions] = Config) -> None:
    for field in dataclasses.fields(of):
        if field.name in names:
            rules, kind = field.metadata, kind_of(field)
            metavar = rules["metavar"] or "|".join(
                rules.get("choices", "N" if kind is int else "X")
            )
            how: dict[str, Any] = {"action": "store_true"} if kind is bool else {"metavar": metavar}
            parser.add_argument(flag(field.name), default=None, help=rules["help"], **how)


def _add_training(parser: argparse.ArgumentParser) -> None:
    _add_settings(parser.add_argument_group("data"), _DATA)
    _add_settings(parser.add_argument_group("model"), _MODEL)
    several = parser.add_argument_group("several runs, as a mean and a deviation")
    several.add_argument("--protocol", metavar="paper", help="the paper's runs for a named set")
    several.add_argument("--repeats", type=int, metavar="N", help="one run for each of N seeds")
    _add_settings(several, _FOLDS)
    rest = {field.name for field in dataclasses.fields(Config)} - {*_DATA, *_MODEL, *_FOLDS}
    _add_settings(parser.add_argument_group("details, which the recipe sets"), rest)


def _add_run_folder(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", metavar="RUN", help="the run folder (default: a new one in runs/)")
    parser.add_argument("--resume", action="store_true", help="continue an interrupted run")


def _commands_of(parser: argparse.ArgumentParser) -> Command:
    commands = parser.add_subparsers(
        dest="command", required=True, metavar="COMMAND", prog=parser.prog
    )

    def command(name: str, text: str, usage: str) -> argparse.ArgumentParser:
        description = f"{text[0].upper()}{text[1:]}."
        return commands.add_parser(
            name, help=text, description=description, usage=f"%(prog)s {usage}", allow_abbrev=False
        )

    return command


def _add_straightening(command: Command) -> None:
    straighten = command(
        "straighten", "write upright copies of photos", "PATH [PATH ...] [--out DIR] [options]"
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
    own = {field.name for field in dataclasses.fields(UprightConfig)} - set(_DATA)
    _add_settings(train, {*own, "skip_unreadable"}, UprightConfig)
    train.set_defaults(command="train_upright")

    evaluate = upright(
        "evaluate", "turn upright photos, and measure the errors", "[RUN] [--dataset DIR] [options]"
    )
    add = evaluate.add_argument
    add("--dataset", metavar="DIR", help="upright photos (default: the run's test split)")
    add("--photos", type=int, metavar="N", help="use a sample of this many")
    add("--search", metavar="bayes|exhaustive", help="for a detector (default: bayes)")
    add("--halve", action="store_true", help="halve and re-save each photo after turning it")
    add("--seed", type=int, metavar="N", help="fixes the sample and the angles")
    evaluate.set_defaults(command="evaluate_upright")

    retrieve = upright(
        "retrieve", "measure retrieval with turned queries", "[RUN] --dataset DIR [options]"
    )
    retrieve.add_argument(
        "--dataset", required=True, metavar="DIR", help="photos named as in Holidays"
    )
    retrieve.add_argument("--backbone", metavar="NAME", help="for the features (default: resnet18)")
    retrieve.add_argument(
        "--step", type=int, metavar="N", help="degrees between angles (default: 30)"
    )
    retrieve.set_defaults(command="evaluate_retrieval")

    export = upright("export", "write a straightener as a SavedModel", "[RUN] --out DIR")
    export.add_argument("--out", required=True, metavar="DIR", help="a folder of numbered versions")
    export.set_defaults(command="export_upright")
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
    evaluate.add_argument("runs", nargs="+", metavar="RUN", help="a run folder")
    evaluate.add_argument(
        "--angles", action="store_true", help="turn each image through the circle"
    )
    evaluate.add_argument(
        "--angle-images", type=int, metavar="N", help="turn only this many images"
    )
    _add_settings(evaluate, ["views", "positive"])
    outside = evaluate.add_argument_group("an outside set, in place of the run's test split")
    _add_settings(outside, set(_DATA) - {"bands", "nodata"})

    predict = command("predict", "classify files and folders", "RUN PATH [PATH ...] [options]")
    predict.add_argument("run", metavar="RUN", help="a run folder, or an exported .onnx file")
    predict.add_argument("paths", nargs="+", metavar="PATH", help="an image, or a folder of them")
    predict.add_argument("--csv", metavar="FILE", help="write the table here (default: print it)")
    predict.add_argument("--heatmaps", metavar="DIR", help="paint the evidence over each image")
    _add_settings(predict, ["views"])

    export = command(
        "export", "write a run's model in another format", "RUN --format FORMAT --out PATH"
    )
    export.add_argument("run", metavar="RUN", help="a run folder")
    export.add_argument("--format", required=True, metavar="savedmodel|onnx|tflite")
    export.add_argument(
        "--out", required=True, metavar="PATH", help="a new file, or a folder of versions"
    )
    export.add_argument(
        "--check-on", metavar="DIR", help="images to check it on (default: test images)"
    )
    _add_settings(export, ["views"])

    inspect = command("inspect", "show what training would read", "DATA [options]")
    inspect.add_argument("dataset", metavar="DATA", help="as for `recnn train --dataset`")
    inspect.add_argument(
        "--sheet", metavar="FILE", help="the contact sheet (default: NAME-contact-sheet.jpg)"
    )
    _add_settings(
        inspect,
        {*_DATA, "field", "image_size", "seed", "test_fraction", "val_fraction"} - {"dataset"},
    )

    scene = command(
        "map",
        "tile a large image or GeoTIFF into a map of classes",
        "RUN SCENE --out FILE [options]",
    )
    scene.add_argument("run", metavar="RUN", help="a run folder, or an exported .onnx file")
    scene.add_argument("scene", metavar="SCENE", help="the large image")
    scene.add_argument("--out", required=True, metavar="FILE", help="the class map, a new GeoTIFF")
    scene.add_argument(
        "--tile", type=int, metavar="N", help="side of a tile (default: as in training)"
    )
    scene.add_argument(
        "--stride", type=int, metavar="N", help="pixels between tiles (default: the tile)"
    )
    _add_settings(scene, ["views"])
    scene.set_defaults(command="map_scene")

    _add_straightening(command)

    cache = command("cache", "show or clear the cache of resized images", "[clear]")
    cache.add_argument("action", nargs="?", choices=("list", "clear"), default="list")
    command("backbones", "list the backbones", "")
    return parser
