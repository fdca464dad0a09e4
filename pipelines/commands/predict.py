"""`recnn predict`: files and folders to a table, and heatmaps."""

import os
import sys
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .. import storage
from ..console import say
from ..data.manifest import IMAGE_SUFFIXES, PathLike, expand
from ..errors import UserError
from ..inference.prediction import table_header, table_row
from ..inference.predictor import load_run
from ..settings import check_settings
from .converted import quickest_predictor


@dataclass
class Tally:
    answered: int = 0
    failed: int = 0
    unfamiliar: int = 0


def predict(
    run: PathLike,
    paths: PathLike | Sequence[PathLike],
    csv: PathLike | None = None,
    heatmaps: PathLike | None = None,
    views: int | None = None,
) -> Tally:
    """Writes one row an image, to `csv` or standard output. A bad file's row holds the cause.

    `run` is a run folder or an exported `.onnx` file.
    """
    files = expand([paths] if isinstance(paths, str | os.PathLike) else paths)
    if csv is not None:
        _check_table(Path(csv))
    views, tally = check_settings({"views": views}).get("views"), Tally()
    predictor = (
        load_run(run) if heatmaps is not None else quickest_predictor(Path(run), files, views)
    )
    targets = _heatmap_files(files, Path(heatmaps)) if heatmaps is not None else None

    def rows() -> Iterator[Sequence[Any]]:
        yield table_header(predictor.classes)
        answers = predictor.stream(files, views, keep_image=targets is not None)
        for number, (file, answer) in enumerate(zip(files, answers, strict=True)):
            if answer.error:
                tally.failed += 1
                yield [file, *[""] * (len(predictor.classes) + 4), answer.error]
                continue
            tally.answered += 1
            tally.unfamiliar += answer.unfamiliar
            if targets is not None:
                picture = answer.heatmap()
                with storage.atomic(targets[number], durable=False) as partial:
                    picture.save(partial, compress_level=1)
            probabilities = answer.probabilities.values()
            score = answer.unfamiliar_score
            yield table_row(
                file, answer.label, answer.confidence, probabilities, answer.unfamiliar, score
            )

    if csv is None:
        storage.write_rows(sys.stdout, rows())
    else:
        storage.write_csv(Path(csv), rows())
        storage.seal(Path(csv))
    return tally


def _check_table(csv: Path) -> None:
    """Only a table of predictions may be replaced, and only if nobody has saved it since."""
    if csv.is_dir() or IMAGE_SUFFIXES.search(csv.name):
        raise UserError(f"--csv needs the name of a table, but got {csv}.")
    if csv.exists() and not csv.is_file():
        raise UserError(
            f"--csv needs a regular file, but got {csv}; leave it out to print the table."
        )
    if csv.is_file() and csv.stat().st_size and not storage.is_sealed(csv):
        raise UserError(
            f"{csv} exists, and does not hold predictions just as they were written; choose "
            "another --csv, or remove it."
        )


def _heatmap_files(files: list[str], folder: Path) -> list[Path]:
    """Mirrors the inputs' folders. The whole name is kept, so `a.jpg` and `a.png` stay apart."""
    absolute = [os.path.abspath(file) for file in files]  # noqa: PTH100
    root = os.path.commonpath([Path(file).parent for file in absolute])
    return [
        folder / Path(file).parent.relative_to(root) / f"{_shortened(Path(file).name)}.heat.png"
        for file in absolute
    ]


def _shortened(name: str) -> str:
    """Leaves room for the ending within the 255 bytes of a file's name."""
    if len(encoded := os.fsencode(name)) <= 240:
        return name
    return f"{encoded[:220].decode(errors='ignore')}-{zlib.crc32(encoded):08x}"


def main(**options: Any) -> int:
    tally = predict(**options)
    where = f", written to {options['csv']}" if options["csv"] else ""
    say(f"{tally.answered:,} classified, {tally.unfamiliar:,} of them unfamiliar{where}.")
    if tally.failed:
        say(f"recnn: {tally.failed:,} could not be read; the `error` column gives the cause.")
    return 2 if tally.failed else 0
