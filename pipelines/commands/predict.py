"""`recnn predict`: files and folders to a table, and heatmaps."""

import os
import sys
import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote

from .. import storage
from ..console import say
from ..data.manifest import (
    IMAGE_SUFFIXES,
    TEXT_SUFFIXES,
    WORKBOOK_SUFFIXES,
    Entry,
    PathLike,
    expand,
)
from ..errors import UserError
from ..inference.engine import Engine
from ..inference.groups import Groups
from ..inference.loading import load_run, point_flags
from ..inference.prediction import Prediction
from ..inference.tables import as_outputs, table_header, table_row, table_rows, with_columns
from ..settings import DataSettings, check_settings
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
    *,
    sensitivity: float | None = None,
    specificity: float | None = None,
    positive: str | Sequence[str] | None = None,
    **table_options: Any,
) -> Tally:
    """Writes one row an image, to `csv` or standard output. A bad file's row holds the cause.

    Args:
        run: a run folder or an exported `.onnx` file.
        paths: images and folders, or one table of images. A table's columns are kept, and if it
            has groups, each row also gets its group's answer.
        heatmaps: a folder for a picture of each image's evidence.
        sensitivity: as for `load_run`, and so are `specificity` and `positive`.
        **table_options: `images`, `path_column`, `group_column` or `worksheet`, as for `train`.
    """
    entries = _entries([paths] if isinstance(paths, str | os.PathLike) else paths, table_options)
    files = [entry.file for entry in entries if isinstance(entry.file, str)]
    if csv is not None:
        _check_table(Path(csv))
    views, tally = check_settings({"views": views}).get("views"), Tally()
    point = point_flags(sensitivity, specificity, positive)
    if heatmaps is None:
        predictor = quickest_predictor(Path(run), files, views, **point)
    else:
        predictor, targets = load_run(run, **point), iter(_heatmap_files(files, Path(heatmaps)))
    header = table_header(predictor.classes)

    def rows() -> Iterator[list[Any]]:
        answers = predictor.stream(files, views, keep_image=heatmaps is not None)
        for name, file, _, _ in entries:
            answer = next(answers) if isinstance(file, str) else Prediction(error=str(file))
            if heatmaps is not None and isinstance(file, str):
                _save_heatmaps(answer, next(targets))
            if answer.error:
                tally.failed += 1
                yield [
                    file if isinstance(file, str) else name,
                    *[""] * (len(header) - 2),
                    answer.error,
                ]
                continue
            tally.answered += 1
            tally.unfamiliar += answer.unfamiliar
            figures = answer.confidence, answer.probabilities.values(), answer.unfamiliar
            yield table_row(str(file), answer.label, *figures, answer.unfamiliar_score)

    lines: Iterable[list[Any]] = rows()
    if any(entry.group for entry in entries):
        lines = _with_groups(list(lines), [entry.group for entry in entries], predictor.engine)
        header = [*header, "group_label", "group_confidence"]
    whole = with_columns(header, lines, [entry.cells for entry in entries])
    if csv is None:
        storage.write_rows(sys.stdout, whole)
    else:
        storage.write_csv(Path(csv), whole)
        storage.seal(Path(csv))
    return tally


def _entries(paths: Sequence[PathLike], given: dict[str, Any]) -> list[Entry]:
    options = DataSettings(**check_settings(given, DataSettings))
    tables = [Path(p) for p in paths if Path(p).suffix.lower() in TEXT_SUFFIXES + WORKBOOK_SUFFIXES]
    if len(paths) == 1 and tables and tables[0].is_file():
        from ..data.sources.table import read_entries  # Its readers would slow every start.

        return read_entries(tables[0], options)
    if options != DataSettings():
        raise UserError("The options for a table need one table in place of the images.")
    return [Entry(file, file, "", {}) for file in expand(paths)]


def _with_groups(rows: list[list[Any]], names: list[str], engine: Engine) -> list[list[Any]]:
    """A group gets no answer if one of its images has none, as that one may be the worst."""
    broken = {name for name, row in zip(names, rows, strict=True) if row[-1]}
    whole = [n for n, name in enumerate(names) if name and name not in broken]
    groups, header, answers = (
        Groups([names[n] for n in whole], engine),
        table_header(engine.classes),
        {},
    )
    if whole:
        own = [dict(zip(header, rows[n], strict=True)) for n in whole]
        outputs = groups.answers(as_outputs(own, engine.classes, engine.multi_label))
        answers = {
            row[0]: row[1:3] for row in table_rows(list(groups.members), outputs, engine.classes)
        }
    return [[*row, *answers.get(name, ("", ""))] for row, name in zip(rows, names, strict=True)]


def _save_heatmaps(answer: Prediction, stem: Path) -> None:
    """One for each of its labels. With several labels an image, the file's name says which."""
    for label in answer.labels:
        ending = f".{quote(label, ' ')[:100]}" * bool(answer.heats) + ".heat.png"
        picture, name = answer.heatmap(label=label), _shortened(stem.name, ending)
        with storage.atomic(stem.with_name(name), durable=False) as partial:
            picture.save(partial, compress_level=1)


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
    absolute = [Path(os.path.abspath(file)) for file in files]  # noqa: PTH100
    root = os.path.commonpath([file.parent for file in absolute] or [folder])
    return [folder / file.relative_to(root) for file in absolute]


def _shortened(name: str, ending: str) -> str:
    """The two together, within the 255 bytes of a file's name."""
    if len(encoded := os.fsencode(name)) <= (room := 249 - len(ending)):
        return name + ending
    return f"{encoded[: room - 20].decode(errors='ignore')}-{zlib.crc32(encoded):08x}{ending}"


def main(**options: Any) -> int:
    tally = predict(**options)
    where = f", written to {options['csv']}" if options["csv"] else ""
    say(f"{tally.answered:,} classified, {tally.unfamiliar:,} of them unfamiliar{where}.")
    if tally.failed:
        say(f"recnn: {tally.failed:,} could not be read; the `error` column gives the cause.")
    return 2 if tally.failed else 0
