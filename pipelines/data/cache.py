"""The cache folder: entries that appear whole, that runs share, and that go when long unused."""

import os
import uuid
import weakref
import zipfile
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import xxhash
from filelock import FileLock, Timeout
from platformdirs import user_cache_path

from .. import storage
from ..console import say
from ..errors import UserError

_KINDS = ("records", "images", "stamps", "copies", "models", "features")
_DEFAULT_LIMIT_GB = 20

# Arrays by name. `keys` has one number for each row that the others describe.
Index = Mapping[str, Any]


def cache_root() -> Path:
    return Path(os.environ.get("RECNN_CACHE_DIR") or user_cache_path("keras-recnn")).absolute()


def size_limit() -> float:
    """In bytes."""
    text = os.environ.get("RECNN_CACHE_GB") or str(_DEFAULT_LIMIT_GB)
    with suppress(ValueError):
        if float(text) >= 0:
            return float(text) * 1e9
    raise UserError(f"RECNN_CACHE_GB needs a number of gigabytes, but got {text!r}.")


def digest(*parts: object) -> str:
    return xxhash.xxh3_128_hexdigest(ascii(parts).encode())


def stamp(path: str) -> tuple[int, ...]:
    """A file's size, and then what else changes when it is written to or replaced."""
    try:
        stat = os.stat(path)  # noqa: PTH116 (three times as fast as through a Path)
    except OSError:
        return (0,)
    return stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns, stat.st_ino


@dataclass(frozen=True)
class Entry:
    path: Path

    @property
    def content(self) -> Path:
        return self.path / "content"

    @property
    def description(self) -> str:
        return (self.path / "about.txt").read_text("utf-8", "replace")

    @property
    def bytes(self) -> int:
        """As noted when it was built, since a walk through an entry's files can take seconds."""
        with suppress(OSError, ValueError):
            return int((self.path / "bytes.txt").read_bytes())
        return storage.size_on_disk(self.path)

    def lock(self) -> FileLock:
        """Whoever builds, removes or starts to hold the entry has this."""
        return FileLock(self.path.parent / f"{self.path.name}.lock")

    def hold(self) -> None:
        """Marks it as just used, and keeps any process from removing it while this object lives."""
        lease = FileLock(self.path / f"{uuid.uuid4().hex}.lease", thread_local=False)
        lease.acquire()
        weakref.finalize(self, _release, lease)
        (self.path / "about.txt").touch()

    def remove(self) -> bool:
        """False if it is being built or is held."""
        try:
            with self.lock().acquire(blocking=False):
                for file in self.path.glob("*.lease"):
                    with FileLock(file).acquire(blocking=False):
                        pass
                # Renamed first, so that a half-removed entry is never taken for a whole one.
                if self.content.is_dir():
                    self.content.rename(self.path / f"removing-{uuid.uuid4().hex}")
                storage.remove(self.path)
        except Timeout:
            return False
        return True


def _release(lease: FileLock) -> None:
    lease.release()
    Path(lease.lock_file).unlink(missing_ok=True)


def entries(kind: str | None = None, group: str = "") -> list[Entry]:
    """The one that was used last comes first."""
    used = {
        about.parent: stamp(str(about))[1:2]
        for each in ([kind] if kind else _KINDS)
        for about in (cache_root() / each).glob(f"{group}*/about.txt")
    }
    return [Entry(path) for path in sorted(used, key=used.__getitem__, reverse=True)]


def ensure(
    kind: str,
    key: str,
    description: str,
    build: Callable[[Path], None],
    is_whole: Callable[[Path], bool] = Path.is_dir,
) -> Entry:
    """The entry, held. Unless its content is there and whole, `build` fills that folder first."""
    entry = Entry(cache_root() / kind / key)
    entry.path.parent.mkdir(parents=True, exist_ok=True)
    lock = entry.lock()
    try:
        lock.acquire(timeout=1)
    except Timeout:
        say(f"Waiting for another run, which is preparing {description}.")
        lock.acquire()
    try:
        if not is_whole(entry.content):
            storage.remove(entry.path)  # Whatever damage or a killed build left.
            storage.write_text(entry.path / "about.txt", description)
            with storage.atomic(entry.content) as partial:
                partial.mkdir()
                build(partial)
            storage.write_text(entry.path / "bytes.txt", str(entry.bytes))
        entry.hold()
    finally:
        lock.release()
    return entry


def look_up(
    kind: str,
    group: str,
    keys: np.ndarray,
    describe: Callable[[int], str],
    build: Callable[[Path, np.ndarray], Index],
    take: Callable[[Entry, Index, np.ndarray, np.ndarray], Any],
) -> list[Entry]:
    """Finds a row for each key among a group's entries, and builds one entry for the rest.

    Args:
        describe: from a number of keys to the description of their entry.
        build: from a folder to fill and the positions of some of `keys` to their index.
        take: is given an entry, its index, positions in `keys` and their rows. It returns which of
            the rows it could use; the others are looked for elsewhere.

    Returns:
        The entries that were used, held.
    """
    missing, held = np.ones(len(keys), bool), []

    def visit(entry: Entry) -> None:
        wanted = np.flatnonzero(missing)
        with entry.lock():
            with np.load(entry.content / "index.npz") as file:
                if not len(wanted := wanted[np.isin(keys[wanted], file["keys"])]):
                    return
                index = dict(file)
            entry.hold()
        held.append(entry)
        order = np.argsort(index["keys"])
        rows = order[np.searchsorted(index["keys"], keys[wanted], sorter=order)]
        missing[wanted] = np.logical_not(take(entry, index, wanted, rows))

    known = [entry for entry in entries(kind, group) if entry.content.is_dir()]
    for entry in known:
        if not missing.any():
            break
        try:
            visit(entry)
        except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile):  # A damaged index.
            entry.remove()
    if missing.any():
        new = np.flatnonzero(missing)[np.sort(np.unique(keys[missing], return_index=True)[1])]

        def fill(folder: Path) -> None:
            np.savez(folder / "index.npz", keys=keys[new], **build(folder, new))

        # Runs that lack the same keys choose the same name, so one builds and the others wait.
        name = digest(keys[new].tobytes(), sorted(entry.path.name for entry in known))
        visit(ensure(kind, group + name, describe(len(new)), fill))
        if missing.any():
            raise UserError(f"The cache at {cache_root()} loses what is written to it.")
        trim(size_limit())
    return held


def trim(limit: float) -> int:
    """Removes the least recently used entries that are not held, until the rest fit `limit`.

    Returns the bytes freed.
    """
    sizes = {entry: entry.bytes for entry in entries()}
    total, freed = sum(sizes.values()), 0
    for entry, size in reversed(sizes.items()):
        if total - freed > limit and entry.remove():
            freed += size
    return freed
