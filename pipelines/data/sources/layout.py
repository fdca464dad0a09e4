"""What the folders of a set stand for: classes, splits and groups.

The user may say so in a pattern. Otherwise it is told from the tree's shape, and a tree that can be
read in two ways is asked about.
"""

import os
import re
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from ...errors import UserError, listing
from ..manifest import Manifest, Sample, fold, split_named, subfolders
from .labels import question

_PARTS = {
    "**": ".*",
    "*": "[^/]*",
    **{f"{{{role}}}": f"(?P<{role}>[^/]+?)" for role in ("label", "split", "group")},
}
# A class with this many folders keeps each in one split. With fewer, they may be kinds of it.
_LEAST_GROUPS = 5


def by_pattern(root: Path, files: list[str], pattern: str) -> Manifest:
    """The files whose paths fit, as in `{split}/{label}/{group}/*`."""
    pieces = re.split(r"(\*\*?|\{\w*\})", pattern.replace("\\", "/").strip("/"))
    roles = [piece for piece in pieces if piece.startswith("{")]
    if "{label}" not in roles or len(roles) != len(set(roles) & _PARTS.keys()):
        raise UserError(
            "--layout needs {label} once, and may have {split}, {group}, * and **, but got "
            f"{pattern!r}."
        )
    fits = re.compile("".join(_PARTS.get(each, re.escape(each)) for each in pieces), re.I | re.S)
    manifest, others = Manifest(root.name, []), []
    for file in files:
        found = fits.fullmatch(file[len(str(root)) + 1 :].replace(os.sep, "/"))
        parts = found.groupdict() if found else {}
        split = split_named(parts.get("split", ""))
        if parts and (split or "split" not in parts):
            manifest.samples.append(Sample(file, parts["label"], parts.get("group", ""), split))
        else:
            others.append(file)
    if not manifest.samples:
        raise UserError(
            f"No image under {root} fits --layout {pattern!r}; {others[0]} is the first."
        )
    if others:
        manifest.notes.append(f"Not read, as they do not fit --layout: {listing(others, 3)}.")
    return manifest


@dataclass
class _Folder:
    path: Path
    files: list[str] = field(default_factory=list)
    children: dict[str, "_Folder"] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return self.path.name

    def all_files(self) -> list[str]:
        return self.files + [file for each in self.children.values() for file in each.all_files()]

    def names(self) -> set[str]:
        return set(map(fold, self.children))

    def unwrapped(self) -> "_Folder":
        """An unpacked archive often wraps its content in more folders."""
        inner = self
        while len(inner.children) == 1:
            (only,) = inner.children.values()
            if fold(only.name) == fold(inner.name) and not inner.files:
                self = only
            if len(only.all_files()) < 2 * len(only.files) + 1:
                return self
            inner = only
        return inner


class _Tree:
    def __init__(self, root: Path, files: list[str], exact: bool) -> None:
        self.root, self.exact, self.manifest = root, exact, Manifest(root.name, [])
        self.top = _Folder(root)
        for file in files:
            folder = self.top
            for name in file[len(str(root)) + 1 :].split(os.sep)[:-1]:  # noqa: PTH206
                if name not in folder.children:
                    folder.children[name] = _Folder(folder.path / name)
                folder = folder.children[name]
            folder.files.append(file)

    def ask(self, doubt: str, parent: _Folder, *choices: tuple[str, str]) -> UserError:
        """Each choice is a pattern below `parent`, and what it means."""
        above = [
            "{split}" if split_named(name) and last else "*" if split_named(name) else name
            for name, last in _with_last_split(parent.path.relative_to(self.root).parts)
        ]
        lines = "".join(f"\n  --layout {'/'.join([*above, p])!r} if {why}" for p, why in choices)
        return UserError(f"{doubt}. Say how the folders are to be read, as with{lines}")

    def splits(self) -> list[tuple[_Folder, str]]:
        """The folders that hold the classes, each with its split."""
        top = self.top.unwrapped()
        named = [each for each in top.children.values() if split_named(each.name)]
        inner = {each.name: each.unwrapped() for each in named}
        # In `train/good/lot1` beside `test/good` and `test/crack`, `good` is no wrapper.
        classes = {name for each in named if len(each.children) > 1 for name in each.names()}
        parents = [
            (each if each.names() <= classes else inner[each.name], split_named(each.name))
            for each in named
            if inner[each.name].children
        ]
        if not parents:
            if len({split_named(each.name) for each in named}) > max(1, len(top.children) / 2):
                raise self.ask(
                    f"The folders {listing([each.name for each in named])} look like splits, but "
                    "hold no class folders, and no label table lies beside them",
                    top,
                    (
                        f"{max(named, key=lambda each: len(each.files)).name}/{{label}}.*",
                        "the files are named like cat.1.jpg",
                    ),
                    ("{label}/**", "those folders are the classes"),
                )
            return [(top, "")]

        taught = {name for parent, split in parents if split == "train" for name in parent.names()}
        kept = [
            (parent, split)
            for parent, split in parents
            if split == "train"
            or len(parent.children) > 1
            or len(taught) < 2
            or parent.names() <= taught
        ]
        others = [
            each
            for each in top.children.values()
            if not any(p.path.is_relative_to(each.path) for p, _ in kept)
        ]
        for other in others:
            names = other.unwrapped().names()
            if not split_named(other.name) and names and (names & taught or len(parents) < 2):
                raise self.ask(
                    f"The folder {other.name} lies beside {named[0].name}, but names no split",
                    top,
                    ("{split}/{label}/**", "it is to be left out"),
                    ("*/{label}/**", "all the images are to be split anew"),
                    ("{label}/**", "these folders are the classes"),
                )
        if others:
            left = listing([each.name for each in others])
            self.manifest.notes.append(f"Not read, as they are no splits with classes: {left}.")
        return kept

    def classes(self, parent: _Folder, split: str) -> list[tuple[str, _Folder, str]]:
        """Each class's name, folder and split."""
        if parent.files:
            loose = listing([Path(file).name for file in parent.files], 3)
            self.manifest.notes.append(
                f"Not read, as they are in no class folder of {parent.path}: {loose}."
            )
        spellings = Counter(map(fold, parent.children))
        if not self.exact and (twins := [n for n in parent.children if spellings[fold(n)] > 1]):
            raise question(f"The folders {listing(twins)} may be one class or several")
        found = []
        for name, folder in parent.children.items():
            inner = folder.unwrapped()
            parts = [(name, each, split_named(each.name)) for each in inner.children.values()]
            is_parted = parts and not split and not inner.files and all(part[2] for part in parts)
            found += parts if is_parted else [(name, folder, split)]
        return found

    def are_grouped(self, parent: _Folder, classes: list[tuple[str, _Folder, str]]) -> bool:
        """Whether the folders within the classes are patients, scenes or the like."""
        inside: dict[str, set[str]] = {}
        sizes: Counter[str] = Counter()
        for label, folder, _ in classes:
            inside.setdefault(fold(label), set()).update((inner := folder.unwrapped()).names())
            sizes[fold(label)] += len(inner.files)
        if not (parted := {label: names for label, names in inside.items() if len(names) > 1}):
            return False
        seen = Counter(name for names in inside.values() for name in names)
        shared = sum(count for count in seen.values() if count > 1) > seen.total() / 2
        if not shared and all(
            len(names) + sizes[c] >= _LEAST_GROUPS for c, names in parted.items()
        ):
            return True
        label, folder, _ = next(each for each in classes if fold(each[0]) in parted)
        between = "*/" * (len(folder.unwrapped().path.relative_to(parent.path).parts) - 1)
        some = listing(list(folder.unwrapped().children), 3)
        raise self.ask(
            f"The folder {label} holds folders of its own ({some})",
            parent,
            ("{label}/**", f"{label} is a class, and they mean nothing"),
            (
                f"{{label}}/{between}{{group}}/**",
                "they are patients or scenes, each to stay in one split",
            ),
            (f"*/{between}{{label}}/**", "they are the classes"),
            (
                f"{{group}}/{between}{{label}}/**",
                f"they are the classes, and {label} is a patient or scene",
            ),
        )


def _with_last_split(names: tuple[str, ...]) -> list[tuple[str, bool]]:
    return [(name, not any(map(split_named, names[i + 1 :]))) for i, name in enumerate(names)]


def by_structure(root: Path, files: list[str], exact: bool, ignored: set[str]) -> Manifest:
    """Class folders, with splits above or below them, and groups below.

    Args:
        exact: whether names that differ only in letter case are known to be different classes.
        ignored: files that are no samples, so that their folders are not taken for empty classes.
    """
    tree = _Tree(root, files, exact)
    manifest, parents = tree.manifest, tree.splits()
    classes = [each for parent in parents for each in tree.classes(*parent)]
    grouped = tree.are_grouped(parents[0][0], classes)
    for label, folder, split in classes:
        inner = folder.unwrapped() if grouped else _Folder(folder.path)
        groups = {file: name for name, each in inner.children.items() for file in each.all_files()}
        manifest.samples += [
            Sample(file, label, groups.get(file, ""), split) for file in folder.all_files()
        ]
    if grouped:
        manifest.notes.append(
            "Each folder within a class stays in one split, as a group; --layout can say otherwise."
        )
    known = {fold(label) for label, _, _ in classes}
    emptied = {
        above
        for folder in {Path(file).parent for file in ignored}
        for above in (folder, *folder.parents)
    }
    manifest.problems += [
        (str(folder), "a class folder with no images")
        for parent, _ in parents
        for folder in subfolders(parent.path)
        if fold(folder.name) not in known and folder not in emptied
    ]
    return manifest
