"""`recnn straighten`: upright copies of photos, a table, and a page to review them on."""

import contextlib
import os
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .. import storage
from ..console import say
from ..data.manifest import PathLike, expand
from ..errors import ImageError, UserError, match_name
from ..images.decode import read_bytes
from ..images.rewrite import straightened
from ..inference.estimate import MIN_CONFIDENCE, MODES, Estimate, decide
from ..inference.review import Outcome, Review, thumbnails
from ..parallel import in_batches

if TYPE_CHECKING:
    from ..inference.straightener import Straightener


@dataclass
class Straightening:
    actions: Counter[str] = field(default_factory=Counter)
    page: Path | None = None


def straighten(
    paths: PathLike | Sequence[PathLike],
    out: PathLike | None = None,
    csv: PathLike | None = None,
    model: PathLike | None = None,
    *,
    mode: str = "any",
    keep_whole: bool = False,
    min_confidence: float = MIN_CONFIDENCE,
    weights: PathLike | None = None,
) -> Straightening:
    """Writes each photo to `out`, upright, and one row for it to `csv` or standard output.

    No file is ever changed or replaced. Without `out` the table says what would be done.

    Args:
        model, weights: as for `load_straightener`.
        mode: "any" angle, "quarters" only, or a small "tilt" only.
        keep_whole: enlarges the frame, instead of cropping to the largest upright rectangle.
    """
    mode = match_name(mode, MODES, "mode")
    if not 0 <= min_confidence <= 1:
        raise UserError(f"--min-confidence needs a number from 0 to 1, but got {min_confidence}.")
    if csv is not None and os.path.lexists(csv):
        raise UserError(f"{csv} exists, and straighten overwrites nothing; choose another --csv.")
    jobs = _targets([paths] if isinstance(paths, str | os.PathLike) else paths, out)
    from ..inference.straightener import load_straightener  # It loads TensorFlow.

    worker = _Worker(load_straightener(model, weights), mode, keep_whole, min_confidence)
    done, review = Straightening(), Review()

    def rows() -> Iterator[Sequence[Any]]:
        yield "path", "angle", "confidence", "action"
        for each in in_batches(lambda at: worker(*jobs[at[0]]), len(jobs), 1, "Straightening"):
            done.actions[each.action] += 1
            review.add(each)
            if each.cause:
                say(f"{each.path}: {each.cause}.")
            found = each.estimate
            numbers = (round(found.angle, 2) + 0, round(found.confidence, 4)) if found else ("", "")
            yield each.path, *numbers, each.action

    if csv is None:
        storage.write_rows(sys.stdout, rows())
    else:
        storage.write_csv(Path(csv), rows(), new=True)
    if out is not None and done.actions.keys() != {"exists"}:
        done.page = review.write(Path(out), done.actions)
    return done


def _targets(paths: Sequence[PathLike], out: PathLike | None) -> list[tuple[str, Path | None]]:
    """Each photo and its copy, which keeps its place below the folder that all of `paths` share."""
    files = list({os.path.abspath(file): file for file in expand(paths)}.items())  # noqa: PTH100
    if out is None:
        return [(file, None) for _, file in files]
    if Path(out).exists() and not Path(out).is_dir():
        raise UserError(f"--out needs a folder, but {out} is a file.")
    given = [Path(os.path.abspath(path)) for path in paths if Path(path).exists()]  # noqa: PTH100
    folders = [path if path.is_dir() else path.parent for path in given]
    target = Path(out).resolve()
    root = Path(os.path.commonpath(folders))
    if target in {root.resolve(), *(folder.resolve() for folder in folders)}:
        raise UserError(
            f"The photos are in {out}, and are never overwritten; choose another --out."
        )
    # Copies from an earlier call may lie in a folder below the photos.
    below = any(target.is_relative_to(folder.resolve()) for folder in folders)
    return [
        (file, Path(out) / Path(absolute).relative_to(root) if Path(file).exists() else None)
        for absolute, file in files
        if not (below and Path(absolute).parent.resolve().is_relative_to(target))
    ]


@dataclass(frozen=True)
class _Worker:
    straightener: "Straightener"
    mode: str
    whole: bool
    min_confidence: float

    def __call__(self, path: str, target: Path | None) -> Outcome:
        if target is not None and os.path.lexists(target):
            return Outcome(path, "exists")
        data: bytes | None = None
        estimate: Estimate | None = None
        try:
            photo = self.straightener.open(data := read_bytes(path))
            estimate = self.straightener.estimate(photo, self.mode)
            action, angle = decide(estimate, self.mode, self.min_confidence)
            shown = target is not None and action != "upright"
            pictures = thumbnails(photo, angle, self.whole) if shown else ()
            if angle and target is not None:
                data = straightened(data, path, photo.format, angle, self.whole)
            outcome = Outcome(path, action, estimate, pictures=pictures)
        except ImageError as error:
            outcome = Outcome(path, "error", estimate, str(error))
        if target is not None and data is not None:
            try:
                with storage.atomic(target, new=True) as partial:
                    partial.write_bytes(data)
                    status = Path(path).stat()
                    # A private photo stays private, and albums that sort by date stay in order.
                    with contextlib.suppress(OSError):  # Some disks have no permissions.
                        partial.chmod(status.st_mode & 0o666 | 0o600)
                    os.utime(partial, ns=(status.st_atime_ns, status.st_mtime_ns))
            except FileExistsError:
                return Outcome(path, "exists")
        return outcome


def main(**options: Any) -> int:
    done = straighten(**options)
    say(", ".join(f"{count:,} {action}" for action, count in done.actions.most_common()) + ".")
    if done.actions["exists"]:
        say(f"Photos marked `exists` were skipped, as {options['out']} has a file of that name.")
    if done.page:
        say(f"Review them in {done.page}.")
    elif "out" not in options:
        say("No photo was written; add --out DIR for that.")
    return 2 if done.actions["error"] else 0
