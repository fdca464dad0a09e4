"""A label table: one row an image, with a label and perhaps a group and a split."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path

from ...errors import ImageError, UserError, listing, match_name
from ...settings import DataSettings
from ..manifest import IMAGE_SUFFIXES, SPLIT_NAMES, Manifest, Sample, fold, image_files
from .file_index import FileIndex, identity
from .spreadsheet import read_rows

# For each role, the headers that mean it, surest first. They are matched in lower case, with
# everything but letters and digits removed.
_HEADERS = {
    "path": (
        r"(image|img|file|photo|picture|tile|relative|full)?(file)?path",
        r"(image|img|photo|picture|tile)?file(name)?",
        r"(image|img|photo|picture|tile|patch)(name|id)?",
        r"id|idcode|name",
    ),
    "label": (
        r"(class)?labels?(name)?|class(name)?",
        r"category|diagnosis|target|grade|dx|level|status|condition|outcome|landcover|classid",
    ),
    "split": (r"(data)?(split|set)|subset|partition|usage",),
    "group": (
        r"(patient|pat|subject|participant|person|individual)(id|no|nr|num|number|code|name)?|pid|mrn",
        r"(scene|lesion|case|slide|specimen|source(photo|image)|group)(id|no|nr|num|number|code|name)?",
    ),
}
# These may or may not tie images together, so the user is asked.
_PERHAPS_GROUP = re.compile(
    r".*(patient|subject|participant|donor).*(id|no|nr|number|code|key|hash).*"
    r"|(study|exam|visit|session|series|eye|video|site|hospital|location|field|plot|batch|lot|"
    r"part|serial|wafer|sample|animal|plant|flight|acquisition)(id|no|nr|num|number|code|uid)"
    r"|batch|lot|serial|session|video|source"
)
_NO_VALUE = {"", "na", "n/a", "#n/a", "nan", "null", "-", "?"}


def _plain(header: str) -> str:
    return re.sub(r"[\W_]", "", fold(header))


def read_table(path: Path, options: DataSettings) -> Manifest:
    asked = {role: getattr(options, f"{role}_column") for role in _HEADERS}

    def score(cells: list[str]) -> int:
        named = sum(fold(name) in map(fold, cells) for name in asked.values() if name)
        return named + sum(bool(_candidates(role, cells)) for role in _HEADERS)

    (_, header), *rows = read_rows(path, score)
    if any(map(IMAGE_SUFFIXES.search, header)):
        raise UserError(f"{path} has no header; add a first row such as image,label.")
    # Tables that were pasted together repeat their header.
    rows = [(n, cells + [""] * (len(header) - len(cells))) for n, cells in rows if cells != header]
    if not rows:
        raise UserError(f"{path} has a header but no rows.")
    columns = _choose_columns(path, header, [cells for _, cells in rows], asked)
    root = Path(options.images) if options.images else path.parent
    if not root.is_dir():
        raise UserError(f"--images needs a folder, but {root} is none.")

    def values(role: str) -> list[str]:
        return [cells[columns[role]] if role in columns else "" for _, cells in rows]

    manifest, index = Manifest(path.stem, []), FileIndex(root.absolute())
    labels, groups = _unify(values("label"), _label_key), _unify(values("group"), identity)
    by_file: dict[str, tuple[int, Sample]] = {}
    for (number, cells), name, label, group, split in zip(
        rows, values("path"), labels, groups, values("split"), strict=True
    ):
        try:
            if any(cells[len(header) :]):
                raise ImageError("more cells than the header has; quote text that has a separator")
            sample = _sample(index, name, label, group if "group" in columns else None, split)
            first_number, first = by_file.setdefault(sample.path, (number, sample))
            if first != sample:
                raise ImageError(f"row {first_number} gives this image other values")
        except ImageError as error:
            manifest.problems.append((f"{path.name} row {number} ({name})", str(error)))
    # In the order of the files, so that sorting the table does not change the split.
    manifest.samples = sorted(sample for _, sample in by_file.values())
    if not manifest.samples:
        where, cause = manifest.problems[0]
        raise UserError(
            f"No row of {path} is usable, starting with {where}: {cause}. "
            "--images sets the folder, and --path-column the column."
        )
    used = ", ".join(f"{role} from {header[column]!r}" for role, column in columns.items())
    manifest.notes.append(f"Columns: {used}.")
    if options.images and (unlisted := sorted(set(image_files(index.root)) - by_file.keys())):
        manifest.notes.append(
            f"Not read, as the table has no row for them: {listing(unlisted, 3)}."
        )
    return manifest


def _sample(index: FileIndex, name: str, label: str, group: str | None, split: str) -> Sample:
    if not name:
        raise ImageError("no image is named")
    if fold(label) in _NO_VALUE:
        raise ImageError("no label")
    if group is not None and fold(group) in _NO_VALUE:
        raise ImageError("no group, so it cannot be kept with the images that it belongs to")
    if split and fold(split) not in SPLIT_NAMES:
        raise ImageError(
            f"the split {split!r} is not train, validation or test (see --split-column)"
        )
    return Sample(index.find(name), label, group or "", SPLIT_NAMES.get(fold(split), ""))


def _label_key(label: str) -> str:
    plain = unicodedata.normalize("NFKC", fold(label)).rstrip(".\0")
    return re.sub(r"^(\d+)[.,]0+$", r"\1", plain)


def _unify(values: list[str], key: Callable[[str], str]) -> list[str]:
    """Replaces each value with the commonest spelling of it."""
    spellings: dict[str, Counter[str]] = defaultdict(Counter)
    counts = Counter(values)
    for value, count in sorted(counts.items()):
        spellings[key(value)][unicodedata.normalize("NFC", " ".join(value.split()))] += count
    usual = {value: spellings[key(value)].most_common(1)[0][0] for value in counts}
    return [usual[value] for value in values]


def _candidates(role: str, header: list[str], taken: Iterable[int] = ()) -> list[int]:
    for pattern in _HEADERS[role]:
        found = [i for i, name in enumerate(header) if re.fullmatch(pattern, _plain(name))]
        if found := [column for column in found if column not in taken]:
            return found
    return []


def _choose_columns(
    path: Path, header: list[str], rows: list[list[str]], asked: dict[str, str | None]
) -> dict[str, int]:
    columns = {
        role: header.index(match_name(name, filter(None, header), f"column in {path.name} named"))
        for role, name in asked.items()
        if name and not (role in ("group", "split") and fold(name) == "none")
    }
    for role in (role for role, name in asked.items() if not name):
        found = _candidates(role, header, columns.values())
        free = [i for i, name in enumerate(header) if name and i not in columns.values()]
        if role == "label" and not found:
            other = [i for i in free if not any(_candidates(r, [header[i]]) for r in _HEADERS)]
            found = other if len(other) == 1 else []
        if len(found) == 1:
            columns[role] = found[0]
        elif found or role in ("path", "label"):
            names = listing([repr(header[i]) for i in found or free], 12)
            raise UserError(
                f"It is unclear which column of {path.name} gives the {role}; "
                f"name one of {names} with --{role}-column."
            )
        elif role == "group":
            for i in free:
                repeats = len({row[i] for row in rows}) < len(rows)
                if repeats and _PERHAPS_GROUP.fullmatch(_plain(header[i])):
                    raise UserError(
                        f"The column {header[i]!r} of {path.name} may tie images together; pass "
                        "it as --group-column to keep them in one split, or --group-column none."
                    )
    return {role: columns[role] for role in _HEADERS if role in columns}
