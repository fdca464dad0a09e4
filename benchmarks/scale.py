"""Time and memory at ten times the images, and reading 100,000 files.

    python benchmarks/scale.py --data data

The files are random crops of ucmerced, so no two are the same.
"""

import sys
from pathlib import Path

import harness
import numpy as np
from PIL import Image

OPEN = """
import sys
from recnn_pipelines.settings import DataSettings
from recnn_pipelines.data import dataset, preprocess, sources, split
manifest = sources.read_source(DataSettings(dataset=sys.argv[1]))
data = dataset.open_dataset(manifest, preprocess.ImageSpec(64), adopt_kind=True)
split.assign_splits(data.samples, data.copies, 0.2, 0.15, 0)
"""


def crops(source: Path, folder: Path, count: int, side: int) -> Path:
    random, files = np.random.default_rng(0), sorted(source.glob("*/*.jpg"))
    for number, file in enumerate(random.permutation(np.array(files))[:count]):
        (folder / file.parent.name).mkdir(parents=True, exist_ok=True)
        with Image.open(file) as image:
            for copy in range(number, count, len(files)):
                left, top = random.integers(min(image.size) - side, size=2).tolist()
                image.crop((left, top, left + side, top + side)).save(
                    folder / file.parent.name / f"{copy}.jpg"
                )
    return folder


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--images", type=int, default=500, help="the smaller of the two sets")
    options = parser.parse_args()
    work, source, costs = harness.fresh(options.work / "scale"), options.data / "ucmerced", {}
    for count in (options.images, 10 * options.images):
        folder, run = crops(source, work / f"{count}", count, 200), work / f"run-{count}"
        costs[f"`recnn train`, {count:,} images"] = harness.recnn(
            "train", "--dataset", folder, "--out", run, cache=work / "cache"
        )
    many = crops(source, work / "many", 100_000, 96)
    for name in ("100,000 files of 96 px: read at 64 px and split", "the same again, unchanged"):
        costs[name] = harness.timed(
            sys.executable, "-c", OPEN, many, RECNN_CACHE_DIR=work / "cache"
        )
    rows = [("job", "seconds", "peak memory, with workers")]
    rows += [
        (name, f"{c.seconds:.1f}", f"{c.peak_bytes / 2**30:.2f} GiB") for name, c in costs.items()
    ]
    harness.publish(options, "scale", harness.table(rows))


if __name__ == "__main__":
    main()
