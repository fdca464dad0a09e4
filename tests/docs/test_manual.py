"""The manual's examples, run on a few made-up images under the names that it uses."""

import re
import shlex
import shutil
import sys
from contextlib import chdir
from pathlib import Path

import numpy as np
import onnxruntime
import PIL
import pytest
from helpers import finish, shape, start

from recnn_pipelines import load_run
from recnn_pipelines.cli import main
from recnn_pipelines.cli.parser import build_parser
from recnn_pipelines.settings.fields import RECIPES

ROOT = Path(__file__).parents[2]
BLOCK = re.compile(r"(?:<!-- ([\w ]+) -->\n)?```(sh|python)\n(.*?)```", re.DOTALL)
PAGES = ["prediction", "serving", "updating", "scikit-learn", "keras"]


def commands(text):
    lines = text.replace("\\\n", " ").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("recnn ")]


def follow(page, marks):
    """Runs the blocks that have one of these marks."""
    names, blocks = {}, BLOCK.findall((ROOT / "docs" / f"{page}.md").read_text())
    chosen = [block[1:] for block in blocks if block[0] in marks]
    assert chosen
    for language, text in chosen:
        if language == "python":
            exec(text, names)
        assert not any(main(arguments) for arguments in commands(text))


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda p: p.stem
)
def test_every_flag_exists(page):
    for words in (each for *_, text in BLOCK.findall(page.read_text()) for each in commands(text)):
        parser = build_parser()
        while parser._subparsers and not words[0].startswith("-"):
            parser = parser._subparsers._group_actions[0].choices[words.pop(0)]
        assert set(re.findall(r"--[\w-]+", " ".join(words))) <= parser._option_string_actions.keys()


@pytest.fixture(scope="module")
def after_tutorial(tmp_path_factory, shapes, pretrained):
    root = tmp_path_factory.mktemp("manual")
    shutil.copytree(shapes, root / "scenes")
    (root / "scenes" / "ring").rename(root / "scenes" / "harbor")
    (root / "new").mkdir()
    for name in ("photo.jpg", "new/a.jpg"):
        shape("ring", 777).resize((131, 90)).save(root / name)
    with pytest.MonkeyPatch.context() as patch, chdir(root):
        for name, value in {
            "image_size": 64,
            "epochs": 1,
            "cached_views": 1,
            "max_cached_views": 0,
        }.items():
            patch.setitem(RECIPES["classifier"]["auto"], name, value)
        follow("tutorial", [""])
        yield root


@pytest.mark.download
@pytest.mark.parametrize("page", PAGES)
def test_the_examples_run(page, after_tutorial):
    follow(page, [""])


@pytest.mark.download
@pytest.mark.exhaustive
@pytest.mark.parametrize("page", ["training", "scikit-learn"])
def test_the_slow_examples_run(page, after_tutorial):
    follow(page, ["", "slow"])


@pytest.mark.download
def test_onnx_runtime_alone_gives_the_runs_answer_at_every_quarter_turn(after_tutorial, tmp_path):
    if not Path("scenes.onnx").exists():
        follow("serving", [""])
    packages = Path(np.__file__).parents[1]
    for name in (np.__name__, onnxruntime.__name__, PIL.__name__, "numpy.libs", "pillow.libs"):
        (tmp_path / name).symlink_to(packages / name)
    (example,) = (
        b[2] for b in BLOCK.findall((ROOT / "docs/serving.md").read_text()) if b[0] == "alone"
    )
    checks = """
import importlib.util
assert not any(map(importlib.util.find_spec, ["tensorflow", "keras_recnn", "recnn_pipelines"]))
names = ["probabilities", "heatmap"]
turns = [session.run(names, {"images": np.rot90(images, k, (1, 2))}) for k in range(4)]
for k, (probabilities, heat) in enumerate(turns):
    assert np.array_equal(probabilities, turns[0][0])
    assert np.allclose(heat, np.rot90(turns[0][1], k, (1, 2)), atol=1e-4) and heat.std() > 0
"""
    done = finish(start(sys.executable, "-S", "-c", example + checks, PYTHONPATH=str(tmp_path)))
    assert done.returncode == 0, done.stderr
    label, confidence = done.stdout.split()
    expected = load_run("runs/scenes").predict("photo.jpg")
    assert label == expected.label and float(confidence) == pytest.approx(
        expected.confidence, abs=1e-4
    )
