"""Which column of a table is which: by its header, or else by what it holds."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

from ...errors import UserError, listing, match_name
from ...settings import DataSettings
from ..manifest import JOINER, fold, split_named, words_in
from .labels import TRUTHS, is_blank, label_key

FOLDER = "folder"  # As `--group-column`: the folder that each image lies in.
# For each role, the headers that mean it, surest first. They are matched in lower case, with
# everything but letters and digits removed.
_HEADERS = {
    "path": (
        r"(image|img|file|photo|picture|tile|relative|full)?(file)?path",
        r"(image|img|photo|picture|tile)?file(name)?",
        r"(image|img|photo|picture|tile|patch)(name|id)?",
        r"id|idcode|name",
    ),
    "split": (r"(data)?(split|set)|subset|partition|usage",),
    "group": (
        r"(patient|pat|subject|participant|person|individual)(id|no|nr|num|number|code|name)?|pid|mrn",
        r"(scene|lesion|case|slide|specimen|source(photo|image)|group)(id|no|nr|num|number|code|name)?",
    ),
    "label": (
        r"(class)?labels?(name)?|class(name)?",
        r"category|diagnosis|target|grade|dx|level|status|condition|outcome|landcover|classid",
    ),
}
_LISTS = re.compile(r"(labels|findings?|tags)$")  # A header, where images have several labels.
# A header with one of these words may name something that ties images together.
_TYING_WORD = re.compile(
    r"u?u?id|guid|key|hash|no|nr|num|number|serial|barcode|batch|lot|session|video|source|k?fold"
    r"|.*(patient|subject|participant|donor).*(id|no|nr|number|code)|patient|donor"
    r"|(study|exam|visit|series|eye|site|user|lot|batch|part|sample|video)(u?id|no|nr|code)"
)


def _plain(header: str) -> str:
    return re.sub(r"[\W_]", "", fold(header))


def candidates(role: str, header: list[str], taken: Iterable[int] = ()) -> list[int]:
    for pattern in _HEADERS[role]:
        found = [i for i, name in enumerate(header) if re.fullmatch(pattern, _plain(name))]
        if found := [column for column in found if column not in taken]:
            return found
    return []


def _asked(options: DataSettings) -> dict[str, str]:
    return {role: name for role in _HEADERS if (name := getattr(options, f"{role}_column"))}


def header_score(cells: list[str], options: DataSettings) -> int:
    named = sum(fold(name) in map(fold, cells) for name in _asked(options).values())
    return named + sum(bool(candidates(role, cells)) for role in _HEADERS)


def _truths(values: Sequence[str]) -> list[bool] | None:
    """A column of yes and no, where an empty cell is a no."""
    meanings = {value: TRUTHS.get(label_key(value or "0")) for value in set(values)}
    return None if None in meanings.values() else [bool(meanings[value]) for value in values]


def _not_truths(values: Sequence[str]) -> list[str]:
    others = {value for value in set(values) if label_key(value or "0") not in TRUTHS}
    return [value for value in values if value in others]


def _mostly_truths(values: Sequence[str]) -> bool:
    return 4 * len(_not_truths(values)) <= sum(map(bool, values)) and any(values)


class Columns:
    """The values of each role, one for each row.

    Args:
        has_labels: whether the labels are known from elsewhere or not needed, so it may have none.
    """

    def __init__(
        self,
        name: str,
        header: list[str],
        rows: list[list[str]],
        options: DataSettings,
        has_labels: bool,
    ) -> None:
        self._name, self._header, self._asked = name, header, _asked(options)
        self._cells = [[row[i] for row in rows] for i in range(len(header))]
        self._multi_label = options.multi_label
        self._chosen: dict[str, list[int]] = {}
        known = set(map(fold, header))
        for role, given in self._asked.items():
            if (
                fold(given) in known
                or role in ("path", "label")
                or fold(given) not in ("none", FOLDER)
            ):
                names = (
                    given.split(",") if role == "label" and fold(given) not in known else [given]
                )
                what = f"column in {name} named"
                self._chosen[role] = [
                    header.index(match_name(n, filter(None, header), what)) for n in names
                ]
        self.by_folder = (
            "group" not in self._chosen and fold(self._asked.get("group", "")) == FOLDER
        )
        for role in _HEADERS:
            if role not in self._asked and (found := self._find(role, has_labels)):
                self._chosen[role] = found

    def __contains__(self, role: str) -> bool:
        return role in self._chosen

    def __str__(self) -> str:
        return ", ".join(f"{role} from {self._names(each)}" for role, each in self._chosen.items())

    @property
    def has_codes(self) -> bool:
        """Whether the labels' header says that they are classes."""
        return any(
            re.search("class|label|categ|species|id$", _plain(self._header[i]))
            for i in self._chosen.get("label", [])
        )

    def values(self, role: str) -> list[str]:
        match self._chosen.get(role):
            case None:
                return [""] * len(self._cells[0])
            case [column] if role == "split" and (splits := self._flagged_splits(column)):
                return splits
            case [column]:
                return self._cells[column]
        return self._ticked(self._chosen[role])

    def _names(self, columns: Iterable[int]) -> str:
        return listing([repr(self._header[i]) for i in columns], 12)

    def _free(self) -> list[int]:
        taken = {i for each in self._chosen.values() for i in each}
        return [i for i, name in enumerate(self._header) if name and i not in taken]

    def _find(self, role: str, has_labels: bool) -> list[int]:
        free = self._free()
        found = candidates(role, self._header, set(range(len(self._header))) - set(free))
        if role == "split" and not found:
            found = [i for i in free if self._holds_splits(i)]
        if role == "label" and not has_labels:
            ticks = [i for i in free if _truths(self._cells[i]) is not None]
            if self._multi_label:  # A finding with one bad cell must be reported, not dropped.
                ticks = [i for i in free if _mostly_truths(self._cells[i])]
                found = found or [
                    i for i in free if _LISTS.search(_plain(self._header[i])) and i not in ticks
                ]
            is_sure = any(re.fullmatch(_HEADERS[role][0], _plain(self._header[i])) for i in found)
            if len(ticks) > 1 and self._multi_label and not found:
                return ticks
            if len(ticks) > 1 and not (is_sure or self._multi_label):
                sums = Counter(
                    map(sum, zip(*(_truths(self._cells[i]) or [] for i in ticks), strict=True))
                )
                if max(sums) == 1 and sums[1] >= 0.9 * sums.total():
                    if found:
                        both = ",".join(self._header[i] for i in ticks)
                        raise UserError(
                            f"It is unclear what gives the labels in {self._name}; pass "
                            f"--label-column {self._names(found[:1])}, or {both!r}."
                        )
                    return ticks
                if max(sums) > 1 and not found:
                    raise self._several(ticks)
            other = [i for i in free if not any(candidates(r, [self._header[i]]) for r in _HEADERS)]
            found = found or (other if len(other) == 1 else [])
        if len(found) > 1 or (
            not found and (role == "path" or (role == "label" and not has_labels))
        ):
            if not free:
                raise UserError(f"{self._name} needs a column that gives the {role}.")
            raise UserError(
                f"It is unclear which column of {self._name} gives the {role}; "
                f"name one of {self._names(found or free)} with --{role}-column."
            )
        return found

    def _several(self, columns: list[int]) -> UserError:
        return UserError(
            f"The columns {self._names(columns)} of {self._name} give an image several classes; "
            "pass --multi-label to learn them all, or choose one with --label-column."
        )

    def _ticked(self, columns: list[int]) -> list[str]:
        """The headers of the columns that each row has a yes in."""
        for column in columns:
            if others := _not_truths(self._cells[column]):
                raise UserError(
                    f"As labels, the columns {self._names(columns)} need only 0 and 1, but "
                    f"{self._names([column])} has {others[0]!r}."
                )
        ticks = [_truths(self._cells[i]) for i in columns]
        rows = [
            [self._header[i] for i, yes in zip(columns, row, strict=True) if yes]
            for row in zip(*filter(None, ticks), strict=True)
        ]
        if not self._multi_label and any(len(row) > 1 for row in rows):
            raise self._several(columns)
        # The last mark keeps a header such as `Cut, deep` from being read as a list.
        return [JOINER.join(row) + JOINER * self._multi_label for row in rows]

    def _flagged_splits(self, column: int) -> list[str] | None:
        """The splits that a column such as `is_valid` gives."""
        split, truths = split_named(self._header[column]), _truths(self._cells[column])
        other = "test" if split == "train" else "train"
        return [split if yes else other for yes in truths] if split and truths else None

    def _holds_splits(self, column: int) -> bool:
        header = self._header[column]
        if not (flagged := self._flagged_splits(column)):
            splits = {split_named(value) for value in set(self._cells[column]) - {""}}
            return "train" in splits and "" not in splits and len(splits) > 1
        if len(set(flagged)) == 1:
            return False
        if words_in(header)[0] in ("is", "in") and 2 * flagged.count("train") >= len(flagged):
            return True
        raise UserError(
            f"The column {header!r} of {self._name} may give the splits; pass it as "
            "--split-column, or --split-column none."
        )

    def ask_about_groups(self, labels: list[str], folders: list[str]) -> None:
        """Raises if an unused column, or the images' folders, may tie images together."""
        if "group" in self._asked or "group" in self:
            return
        for column in self._free():
            header = self._header[column]
            if _may_tie(
                self._cells[column], labels, any(map(_TYING_WORD.fullmatch, words_in(header)))
            ):
                raise UserError(
                    f"The column {header!r} of {self._name} may tie images together; pass it as "
                    "--group-column to keep them in one split, or --group-column none."
                )
        if (count := len(set(folders))) > 3 * len(set(labels)) and _follows(folders, labels):
            raise UserError(
                f"The images of {self._name} lie in {count:,} folders, which may be patients "
                f"or scenes; pass --group-column {FOLDER} to keep each in one split, or "
                "--group-column none."
            )


def _may_tie(values: list[str], labels: list[str], named_so: bool) -> bool:
    blanks = set(filter(is_blank, set(values)))
    pairs = [pair for pair in zip(values, labels, strict=True) if pair[0] not in blanks]
    counts, classes = Counter(value for value, _ in pairs), len({label for _, label in pairs})
    # A column with one value for each class is the label again, or a coarser one.
    if len(counts) == len(pairs) or (len(set(pairs)) == classes < len(pairs) and len(counts) > 1):
        return False
    if named_so:
        return True
    if len(counts) < max(5, 2 * classes) or len(counts) > 0.9 * len(pairs):
        return False
    values, labels = [value for value, _ in pairs], [label for _, label in pairs]
    coded = all(re.search(r"[^\W\d].*\d|\d{5}", value) and " " not in value for value in counts)
    runs = sum(a != b for a, b in zip(values, ["", *values], strict=False))
    return coded or runs == len(counts) or _follows(values, labels)


def _follows(values: list[str], labels: list[str]) -> bool:
    """Whether images with one value share their label far more often than any two do."""

    def alike(keys: Iterable[object]) -> int:
        return sum(count * (count - 1) for count in Counter(keys).values())

    chance = alike(labels) / max(1, alike([0] * len(labels)))
    pairs, agreeing = alike(values), alike(zip(values, labels, strict=True))
    return pairs >= 20 and chance < 1 and agreeing / pairs > chance + 0.7 * (1 - chance)
