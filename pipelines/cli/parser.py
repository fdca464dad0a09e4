"""The arguments of every command. Nothing heavy is imported, so `--help` answers at once."""

import argparse
import dataclasses
from collections.abc import Collection
from typing import Any, NoReturn

from ..config import Config, DataOptions, flag, kind_of
from ..errors import UserError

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


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message[0].upper()}{message[1:]}; see `{self.prog} --help`.")


def _add_settings(parser: Any, names: Collection[str]) -> None:
    for field in dataclasses.fields(Config):
        if field.name in names:
            rules, kind = field.metadata, kind_of(field)
            metavar = rules["metavar"] or "|".join(
                rules.get("choices", "N" if kind is int else "X")
            )
            how: dict[str, Any] = {"action": "store_true"} if kind is bool else {"metavar": metavar}
            parser.add_argument(flag(field.name), default=None, help=rules["help"], **how)


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(
        "recnn", description="Image classifiers that answer the same however a picture is turned."
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, text: str, usage: str) -> argparse.ArgumentParser:
        description = f"{text[0].upper()}{text[1:]}."
        return commands.add_parser(
            name, help=text, description=description, usage=f"%(prog)s {usage}", allow_abbrev=False
        )

    train = command(
        "train", "train a classifier; with no arguments, the demo", "[--dataset DATA] [options]"
    )
    train.add_argument("--out", metavar="RUN", help="the run folder (default: a new one in runs/)")
    train.add_argument("--resume", action="store_true", help="continue an interrupted run")
    _add_settings(train.add_argument_group("data"), _DATA)
    _add_settings(train.add_argument_group("model"), _MODEL)
    rest = {field.name for field in dataclasses.fields(Config)} - {*_DATA, *_MODEL}
    _add_settings(train.add_argument_group("details, which the recipe sets"), rest)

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

    cache = command("cache", "show or clear the cache of resized images", "[clear]")
    cache.add_argument("action", nargs="?", choices=("list", "clear"), default="list")
    command("backbones", "list the backbones", "")
    return parser
