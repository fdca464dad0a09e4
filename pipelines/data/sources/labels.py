"""Which classes the labels of a source mean. What could mean two things is asked about."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable

from ...errors import ImageError, UserError, listing
from ..manifest import JOINER, fold

AS_WRITTEN = ("all",)  # As `--class-names`.
TRUTHS = {
    **dict.fromkeys(("1", "true", "yes", "y"), True),
    **dict.fromkeys(("0", "false", "no", "n"), False),
}
_NO_VALUE = re.compile(r"[-–—?._*/ ]*|[#<(\[\\]?(n[./]?a[nt]?\.?|null)[>)\]]?|\\n|#[a-z/0]+[!?]")  # noqa: RUF001
# Each of these is a real class in some sets, and a blank in others.
_PERHAPS_NO_VALUE = re.compile(
    r"none|nil|missing|pending|tbd|todo|un(known|labell?ed|sorted|defined|classified|assigned)"
    r"|not(available|applicable|labell?ed)|nolabel|-9+"
)
_NUMBER = re.compile(r"[+-]?\d+([.,]\d+)?")
_MOST_GRADES = 11  # A column of more numbers than this may be a measurement.
_FEW = 5  # Images, up to which a label may be a slip of the pen.


def is_blank(cell: str) -> bool:
    """Whether it is empty, or what a program or a person writes for an empty cell."""
    return bool(_NO_VALUE.fullmatch(fold(cell)))


def label_key(label: str) -> str:
    """A key under which the spellings of one class agree."""
    plain = unicodedata.normalize("NFKC", fold(label)).rstrip(".\0")
    plain = re.sub(r"(?<=[^\W\d])[ _-]+(?=\w)|(?<=\w)[ _-]+(?=[^\W\d])", "", plain)
    return re.sub(r"^0*(\d+)([.,]00?)?$", r"\1", plain)


def _tidy(label: str) -> str:
    return unicodedata.normalize("NFC", " ".join(label.split()))


class Classes:
    """The class of each label.

    Args:
        labels: one for each image.
        names: the user's own list of the classes, which leaves nothing to ask.
        codes: whether numbers are known to be the codes of classes, however many there are.
    """

    def __init__(
        self, labels: Iterable[str], names: tuple[str, ...] | None, codes: bool = True
    ) -> None:
        counts = Counter(map(_tidy, labels))
        self.notes: list[str] = []
        signs = {"-", "--"} if any(label.startswith("+") for label in counts) else set()
        given = {label: n for label, n in counts.items() if label in signs or not is_blank(label)}
        if names == AS_WRITTEN:
            self._classes = {label: label for label in given}
        elif names:
            self._classes = _named(counts, list(map(_tidy, names)))
        else:
            self._classes = self._merged(given)
            _ask_if_unclear(
                Counter(self._classes[label] for label in Counter(given).elements()), codes
            )

    def of(self, label: str) -> str:
        if name := self._classes.get(_tidy(label)):
            return name
        raise ImageError("no label" if is_blank(label) else f"{label!r} is not in --class-names")

    def _merged(self, counts: dict[str, int]) -> dict[str, str]:
        """Gives each label its commonest spelling."""
        keys = {label: label_key(label) for label in sorted(counts)}
        truths, spellings = set(keys.values()) <= TRUTHS.keys(), defaultdict(list)
        for label, key in keys.items():
            spellings[TRUTHS[key] if truths else key].append(label)
        classes: dict[str, str] = {}
        for same in spellings.values():
            if len(same) > 1 and not truths and _case_may_count(same):
                raise question(f"The labels {_quoted(same)} may be one class or several")
            classes |= dict.fromkeys(same, max(same, key=counts.__getitem__))
        if merged := [" = ".join(map(repr, same)) for same in spellings.values() if len(same) > 1]:
            self.notes.append(f"Read as one class: {listing(merged)}.")
        return classes


class LabelLists:
    """As `Classes`, for cells that each list any number of labels."""

    def __init__(self, cells: Iterable[str], names: tuple[str, ...] | None) -> None:
        cells, self._marks = list(cells), ""
        for mark in ";|\n,+& ":
            if self._separates(mark, {part for cell in set(cells) for part in self._parts(cell)}):
                self._marks += mark
        self._classes = Classes((part for cell in cells for part in self._parts(cell)), names)
        self.notes = self._classes.notes
        if none := sum(not self._parts(cell) for cell in cells):
            self.notes.append(f"{none:,} rows list no label, and count as having none of them.")

    def _separates(self, mark: str, names: set[str]) -> bool:
        """Most marks may as well be part of a name, so its pieces must also occur elsewhere."""
        pieces = [{piece.strip() for piece in name.split(mark)} for name in names]
        if mark in ";|\n":
            return any(mark in name for name in names)
        if self._marks:
            return any(len(each) > 1 and each <= names for each in pieces)
        if mark == " ":
            return bool(_lists_among(list(names)))
        return sum(map(len, pieces)) > len(set().union(*pieces))

    def _parts(self, cell: str) -> list[str]:
        inner = re.sub(r"^[\[{](.*)[\]}]$", r"\1", cell)
        parts = re.split(f"[{self._marks}]", inner) if self._marks else [inner]
        names = (part.strip(" '\"") for part in parts)
        return [name for name in names if not is_blank(name) and fold(name) != "none"]

    def of(self, cell: str) -> str:
        return JOINER.join(sorted(set(map(self._classes.of, self._parts(cell)))))


def question(doubt: str) -> UserError:
    return UserError(
        f"{doubt}; correct the labels, or list the real classes as --class-names A,B, or pass "
        f"--class-names {AS_WRITTEN[0]} to take each label as it is written."
    )


def _quoted(labels: Iterable[str]) -> str:
    return listing(list(map(repr, labels)))


def _named(labels: Iterable[str], names: list[str]) -> dict[str, str]:
    by_key = defaultdict(list)
    for name in names:
        by_key[label_key(name)].append(name)
    fits = {label: [label] if label in names else by_key[label_key(label)] for label in labels}
    return {label: found[0] for label, found in fits.items() if len(found) == 1}


def _case_may_count(spellings: list[str]) -> bool:
    """As in `A` and `a`, or the genotypes `AaBb` and `aabb`, but not in `Cat` and `CAT`."""
    if len({fold(each) for each in spellings}) == len(spellings):
        return False
    letters = re.sub(r"[\W\d_]", "", spellings[0]).lower()
    is_genotype = re.fullmatch(r"((.)\2)+", letters)
    return bool(is_genotype) or (len(letters) <= 2 and letters not in ("ok", "no", "ng"))


def _ask_if_unclear(counts: Counter[str], codes: bool) -> None:
    numbers = all(map(_NUMBER.fullmatch, counts))
    blanks = [label for label in counts if _PERHAPS_NO_VALUE.fullmatch(label_key(label))]
    if "-1" in counts and not numbers:
        blanks.append("-1")
    if blanks and len(counts) - len(blanks) > 1:
        raise question(
            f"The label {_quoted(blanks)} may be a class, or may mean that there is none"
        )
    if numbers and not codes and len(counts) > _MOST_GRADES:
        raise question(
            f"The labels are {len(counts):,} different numbers, which look like a measurement"
        )
    if several := _lists_among(list(counts)):
        raise UserError(
            f"Labels such as {_quoted(several[:2])} give an image several classes; pass "
            f"--multi-label to learn them all, or --class-names {AS_WRITTEN[0]} to take each label "
            "as it is written."
        )
    for rare, usual in _slips(counts):
        raise question(
            f"The label {rare!r} ({counts[rare]} of the images) may be {usual!r} misspelt"
        )


def _lists_among(labels: list[str]) -> list[str]:
    """The labels that are lists of classes."""
    parts = {label: re.findall(r"[^\s|;,&+\[\]'\"]+", fold(label)) for label in labels}
    longer = [label for label, words in parts.items() if len(words) > 1]
    single = {words[0] for words in parts.values() if len(words) == 1}
    words = {word for each in parts.values() for word in each}
    if len(labels) > len(words) and len({len(each) for each in parts.values()}) > 1:
        return longer
    plain = set(map(fold, labels))
    return [
        label
        for label in longer
        if single >= set(parts[label])
        or plain & set(re.split(r" ?[|;] ?", fold(label))) - {fold(label)}
    ]


def _slips(counts: Counter[str]) -> Iterable[tuple[str, str]]:
    """Each rare label that is a far commoner one with a letter added, lost, changed or moved."""

    def shortened(label: str) -> set[str]:
        key = label_key(label)
        return {key, *(key[:i] + key[i + 1 :] for i, each in enumerate(key) if each.isalpha())}

    words = [label for label in counts if sum(map(str.isalpha, label)) > 2]
    commonest = {
        key: label for label in sorted(words, key=counts.__getitem__) for key in shortened(label)
    }
    for label in words:
        for usual in sorted({commonest[key] for key in shortened(label)}):
            if (
                counts[label] <= max(_FEW, counts[usual] / 50)
                and 5 * counts[label] <= counts[usual]
            ):
                yield label, usual
