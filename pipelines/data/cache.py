"""The cache folder: entries that are built once, appear whole, and can be shared by runs."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import xxhash
from filelock import FileLock, Timeout
from platformdirs import user_cache_path

from .. import storage
from ..console import say

_KINDS = ("records", "images", "stamps")


@dataclass(frozen=True)
class Entry:
    path: Path
    description: str
    bytes: int


def cache_root() -> Path:
    return Path(os.environ.get("RECNN_CACHE_DIR") or user_cache_path("keras-recnn")).absolute()


def digest(*parts: object) -> str:
    return xxhash.xxh3_128_hexdigest(ascii(parts).encode())


def _lock(entry: Path) -> FileLock:
    return FileLock(entry.parent / f"{entry.name}.lock")


def ensure(kind: str, key: str, description: str, build: Callable[[Path], None]) -> Path:
    """The entry's folder, after `build` has filled it if it was not there."""
    entry = cache_root() / kind / key / "content"
    if entry.is_dir():
        return entry
    entry.parent.mkdir(parents=True, exist_ok=True)
    lock = _lock(entry.parent)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        say(f"Waiting for another run, which is preparing {description}.")
        lock.acquire()
    try:
        if not entry.is_dir():
            storage.remove(entry.parent)  # Whatever a killed build left.
            storage.write_text(entry.parent / "about.txt", description)
            with storage.atomic(entry) as partial:
                partial.mkdir()
                build(partial)
    finally:
        lock.release()
    return entry


def entries() -> list[Entry]:
    return [
        Entry(about.parent, about.read_text("utf-8"), storage.size_on_disk(about.parent))
        for kind in _KINDS
        for about in sorted((cache_root() / kind).glob("*/about.txt"))
    ]


def clear() -> int:
    """Removes every entry that is not being built, and returns the bytes freed."""
    freed = 0
    for entry in entries():
        try:
            with _lock(entry.path).acquire(blocking=False):
                # Renamed first, so that a half-removed entry is never taken for a whole one.
                if (entry.path / "content").is_dir():
                    (entry.path / "content").rename(entry.path / "removing")
                storage.remove(entry.path)
                freed += entry.bytes
        except Timeout:
            say(f"Kept, as a run is preparing it: {entry.description}.")
    return freed
