"""A seeded, stratified split in which neither a group nor the copies of a picture are parted."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from ..errors import UserError, listing
from .duplicates import components
from .manifest import SPLITS, Sample

# The split of a copy that is left out, because the source puts the picture in a later split too.
DUPLICATE = "duplicate"


def units_of(groups: Sequence[str], copies: np.ndarray) -> np.ndarray:
    """A label for each image, shared by all that are tied to it as a group or as copies."""
    links = []
    for keys in (copies.tolist(), groups):
        first: dict[object, int] = {}
        links += [(i, first.setdefault(key, i)) for i, key in enumerate(keys) if key != ""]
    return components(len(groups), *np.array(links).T)


def assign_splits(
    samples: Sequence[Sample],
    copies: np.ndarray,
    test_fraction: float,
    val_fraction: float,
    seed: int,
    fold: tuple[int, int] | None = None,
    only: str | None = None,
    kept: Sequence[str] = (),
) -> list[str]:
    """Each sample's split. Those that the source fixes are kept, and missing ones are drawn.

    A missing validation or test split is drawn from the training images.

    Args:
        fold: the fold to test on, from 1, and how many there are. All images are then dealt anew.
        only: the one class that must be in every split. Otherwise all must, and there are several.
        kept: each sample's split in an earlier run, or "" if it is new. These do not change.
    """
    if fold is None:
        _check_given_groups(samples)
    splits = ["" if fold else sample.split for sample in samples]
    given = set(splits)
    members = _members(samples, copies)

    if fold:
        folds = assign_folds(samples, copies, fold[1], seed)
        splits = ["test" if number == fold[0] - 1 else "" for number in folds.tolist()]
        if "test" not in splits:
            raise UserError(f"Too few distinct images or groups of a class for {fold[1]} folds.")
        given = {"test"}

    free, already = [], defaultdict[str, Counter[str]](Counter)
    for unit in members.values():
        held = max((splits[i] for i in unit), key=("", *SPLITS).index)
        if earlier := {kept[i] for i in unit if kept} - {""}:
            for i in unit:
                splits[i] = _beside_earlier(samples[i], kept[i], earlier, "test" in given)
                already[splits[i]].update(_strata(samples, [i]))
        elif held in ("", "train"):
            free.append(unit)
        else:
            for i in unit:
                splits[i] = held if splits[i] in ("", held) else DUPLICATE

    test = 0 if "test" in given else test_fraction
    validation = 0 if "validation" in given else (1 - test) * val_fraction
    shares = dict(zip(SPLITS, (1 - test - validation, validation, test), strict=True))
    contents = [_strata(samples, unit) for unit in free]
    for unit, split in zip(free, _deal(contents, shares, seed, already), strict=True):
        for i in unit:
            splits[i] = split
    if (
        len(counts := Counter(name for sample in samples for name in sample.labels)) < 2
        and not only
    ):
        found = f"only {listing(list(counts))!r}" if counts else "none"
        raise UserError(
            f"A classifier needs at least two classes with images, but there is {found}; to "
            "learn from flawless images alone, name their class with --normal."
        )
    needed = SPLITS if test_fraction or "test" in given else SPLITS[:2]
    _check_coverage(samples, splits, given, {only: counts[only]} if only else counts, needed)
    return splits


def _beside_earlier(sample: Sample, own: str, earlier: set[str], tests_given: bool) -> str:
    """The split of a sample that is tied to images with these `earlier` splits, or is one."""
    if sample.split == "test" and own in ("train", "validation"):
        raise UserError(
            f"{sample.path} is now marked as a test image, but the run of --from learnt from it; "
            "correct that, or train anew."
        )
    tested = "test" in earlier
    clashes = (tested and len(earlier) > 1) or (tests_given and (sample.split == "test") != tested)
    return own or (DUPLICATE if clashes else min(earlier))


def _strata(samples: Sequence[Sample], unit: list[int]) -> Counter[str]:
    """The classes of some samples. Those with no label are shared out as one more."""
    return Counter(name for i in unit for name in samples[i].labels or [""])


def _members(samples: Sequence[Sample], copies: np.ndarray) -> dict[int, list[int]]:
    members = defaultdict(list)
    for index, unit in enumerate(units_of([s.group for s in samples], copies).tolist()):
        members[unit].append(index)
    return members


def assign_folds(
    samples: Sequence[Sample], copies: np.ndarray, count: int, seed: int
) -> np.ndarray:
    """Each sample's fold, from 0. Folds are stratified, and part no group or copies."""
    units, folds = list(_members(samples, copies).values()), np.zeros(len(samples), int)
    contents = [_strata(samples, unit) for unit in units]
    dealt = _deal(contents, {str(n): 1 for n in range(count)}, seed, {})
    for unit, number in zip(units, dealt, strict=True):
        folds[unit] = int(number)
    return folds


def _deal(
    units: list[Counter[str]],
    shares: dict[str, float],
    seed: int,
    already: Mapping[str, Counter[str]],
) -> list[str]:
    """Gives each unit to the split that has the least of its share of the unit's classes."""
    totals: Counter[str] = Counter()
    for unit in (*units, *already.values()):
        for label, count in unit.items():
            totals[label] += count
    rarity = [min(map(totals.__getitem__, unit)) for unit in units]
    # Rare classes go first, so that each reaches every split before common ones fill it.
    order = sorted(
        np.random.default_rng(seed).permutation(len(units)).tolist(), key=rarity.__getitem__
    )
    held = {split: Counter(already.get(split)) for split, share in shares.items() if share}
    chosen = [""] * len(units)
    for index in order:
        fill = {
            split: sum(
                count * has[label] / totals[label] ** 2 for label, count in units[index].items()
            )
            / shares[split]
            for split, has in held.items()
        }
        chosen[index] = split = min(fill, key=fill.__getitem__)
        for label, count in units[index].items():
            held[split][label] += count
    return chosen


def _check_given_groups(samples: Sequence[Sample]) -> None:
    seen = defaultdict(set)
    for sample in samples:
        if sample.group and sample.split:
            seen[sample.group].add(sample.split)
    if parted := [group for group, splits in seen.items() if len(splits) > 1]:
        raise UserError(
            f"The groups {listing(parted)} lie in more than one split, which "
            "would flatter the scores; correct that, or leave out either: --split-column none does "
            "so for a table, and --layout for folders."
        )


def _check_coverage(
    samples: Sequence[Sample],
    splits: list[str],
    given: set[str],
    counts: Mapping[str, int],
    needed: Sequence[str],
) -> None:
    present = {(name, own) for s, own in zip(samples, splits, strict=True) for name in s.labels}
    for split in needed:
        lacking = [f"{c!r} ({n} images)" for c, n in counts.items() if (c, split) not in present]
        if lacking and split == "train" and given - {""}:
            raise UserError(f"There are no training images of {listing(lacking)}.")
        if lacking and (split not in given or split not in splits):
            raise UserError(
                f"Too few distinct images or groups to give the {split} split any of "
                f"{listing(lacking)}; a class needs at least three, so add images, or merge or "
                "remove the class."
            )
