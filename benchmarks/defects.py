"""Small planted defects on textures: recall at 2% false alarms.

    python benchmarks/defects.py --data ../shared/data

One image in twenty gets one defect, anywhere up to the corners. Crops of one source patch form a
group, so the test textures are unseen.
"""

import csv
from pathlib import Path

import harness
import numpy as np
from PIL import Image, ImageDraw

SIDE, IMAGES = 224, 2000
# The grey levels that a defect may have. Every defect is a spot 8 to 14 px wide or a scratch 3 px
# wide and 16 to 28 px long, so at most 0.3% of the image.
KINDS = {"dark": (20,), "dark or bright": (20, 235)}


def plant(textures: Path, folder: Path, greys: tuple[int, ...], seed: int) -> Path:
    """Writes the images and returns their label table."""
    random, sources = np.random.default_rng(seed), sorted(textures.glob("*/*"))
    folder.mkdir(parents=True, exist_ok=True)
    rows = [("image", "label", "group", "corner")]
    for number, order in enumerate(random.permutation(IMAGES)):
        source = sources[number % len(sources)]
        image = Image.open(source).convert("L").rotate(90 * int(random.integers(4)))
        left, top = random.integers(image.width - SIDE, size=2).tolist()
        image = image.crop((left, top, left + SIDE, top + SIDE))
        place, bad = random.uniform(8, SIDE - 8, 2), order < IMAGES // 20
        if bad:
            pen, grey = ImageDraw.Draw(image), int(random.choice(greys))
            if random.random() < 0.5:
                radius = random.uniform(4, 7)
                pen.ellipse((*(place - radius), *(place + radius)), grey)
            else:
                angle = random.uniform(0, np.pi)
                half = random.uniform(8, 14) * np.array([np.cos(angle), np.sin(angle)])
                pen.line((*(place - half), *(place + half)), grey, 3)
        image.save(folder / f"{number}.png", compress_level=1)
        corner = bad and np.hypot(*(place - SIDE / 2)) > SIDE / 2
        rows.append((str(number), "defect" if bad else "good", source.name, str(corner)))
    with (folder / "labels.csv").open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    return folder / "labels.csv"


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--seed", type=int, default=1, help="of the planting")
    options, extra = parser.parse_known_args()
    rows = [("defects", "test defects", "recall at 2% false alarms", "of those in a corner")]
    for kind, greys in KINDS.items():
        work = harness.fresh(options.work / "defects")
        table = plant(options.data / "kylberg6", work / "images", greys, options.seed)
        corners = {row["image"] for row in harness.read_csv(table) if row["corner"] == "True"}
        arguments = ["--dataset", table, "--positive", "defect", "--test-fraction", 0.5, *extra]
        harness.recnn("train", *arguments, "--out", work / "run", cache=work / "cache")
        answers = harness.read_csv(work / "run" / "predictions.csv")
        scores = np.array([float(row["defect"]) for row in answers])
        bad = np.array([row["truth"] == "defect" for row in answers])
        corner = np.array([Path(row["path"]).stem in corners for row in answers])
        caught = scores > np.quantile(scores[~bad], 0.98)
        in_corners = f"{caught[corner].sum()} of {corner.sum()}"
        rows.append((kind, str(bad.sum()), f"{caught[bad].mean():.0%}", in_corners))
    harness.publish(options, "defects", harness.table(rows))


if __name__ == "__main__":
    main()
