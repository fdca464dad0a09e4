import io
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import TINY, flags, landscape
from hypothesis import given
from hypothesis import strategies as st

from recnn_pipelines import storage
from recnn_pipelines.cli import main
from recnn_pipelines.cli.parser import build_parser

MISTAKES = {
    "": "required",
    "train --epochs 0": "--epochs needs a whole number at least 1",
    "train --learning-rate nan": "--learning-rate needs a number",
    "train --backbone resnet5": "did you mean 'resnet50'",
    "train --recipe quick": "one of fast, auto, finetune, paper",
    "train --recipe fast": "needs pretrained weights",
    "train --normal good": "need the recipe auto",
    "train --dataset nowhere": "no folder, label table or named set",
    "train --weights nowhere.h5": "--weights needs",
    "train --bands 0,1": "counted from 1",
    "train --backbone xception --image-size 40": "at least 71",
    "train --resume": "no unfinished run",
    "train --colour": "Unrecognized arguments",
    "evaluate nowhere": "not a run folder",
    "predict nowhere a.png": "not a run folder",
    "export --format pdf nowhere --out x": "no format 'pdf'",
    "inspect nowhere": "no folder",
}


@pytest.mark.parametrize("call", [*MISTAKES, "--help", "train --help"])
def test_answers_without_loading_anything_heavy(call, tmp_path):
    script = (
        "import atexit, sys; from recnn_pipelines.cli import main; "
        "atexit.register(lambda: print(sorted({'numpy', 'keras'} & sys.modules.keys()))); "
        "sys.exit(main(sys.argv[1:]))"
    )
    command = [sys.executable, "-c", script, *call.split()]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout.splitlines()[-1] == "[]" and not list(tmp_path.iterdir())
    if call in MISTAKES:
        assert (
            done.returncode == 2 and MISTAKES[call] in done.stderr and done.stderr.count("\n") == 1
        )
    else:
        assert done.returncode == 0 and "usage: recnn" in done.stdout


def commands_of(parser, *above):
    choices = [action.choices for action in parser._actions if action.dest == "command"]
    if not choices:
        return {" ".join(above)}
    return set().union(*(commands_of(each, *above, name) for name, each in choices[0].items()))


@pytest.mark.slow
def test_every_command_succeeds(shapes, pretrained, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("RECNN_CACHE_DIR", str(tmp_path / "cache"))
    (tmp_path / "shapes").symlink_to(shapes)
    (tmp_path / "photos").mkdir()
    for number in range(20):
        landscape(number).save(f"photos/{1000 + number // 2}{number % 2:02d}.png")
    tiny, estimator = " ".join(flags(TINY)), Path(__file__).parents[1] / "runs/stored/estimator_v2"
    calls = {
        "inspect shapes": "Kind: 100 PNG, 3 bands, 8-bit",
        "cache": "100 images at 192 px",
        "cache clear": "Freed 11.",
        "backbones": "timm/resnet50.tv_in1k",
        f"train --dataset shapes --out run --ignore-orientation {tiny}": "On 20 test images",
        "evaluate run --angle-images 2 --positive ring": "Random angle, black corners",
        "evaluate run run": "+0.00",
        "predict run shapes/ring/000.png": "path,label,confidence,bar,cross,ring",
        "export run --format onnx --out model.onnx": "On 20 images it gives the Keras model's",
        "map model.onnx shapes/ring/000.png --tile 48 --out map.tif": "Wrote map.tif",
        "study": "The modules of the head",
        f"study alpha --dataset shapes --arms 5e-4 --repeats 1 {tiny}": "studies/shapes/alpha.csv",
        "upright train --dataset photos --model hog-svm --image-size 32 --out hog": "Mean error",
        "upright evaluate hog --halve": "hog/evaluations/test-halved/report.html",
        "upright retrieve hog --dataset photos --step 180": "10 queries",
        f"upright export {estimator} --out served": "Wrote served/1",
        "straighten photos/100000.png --model hog": "path,angle,confidence,action",
    }
    for call, expected in calls.items():
        status, printed = main(call.split()), capsys.readouterr()
        assert status == 0 and expected in printed.out, (call, printed)
    assert all(any(call.startswith(name) for call in calls) for name in commands_of(build_parser()))


@given(st.lists(st.text("=+-@'\t\r\n\", a1é", max_size=5), min_size=1, max_size=4))
def test_any_text_survives_a_table_and_is_no_formula(cells):
    import csv

    storage.write_rows(stream := io.StringIO(newline=""), [cells])
    (written,) = csv.reader(io.StringIO(stream.getvalue(), newline=""))
    assert [storage.unguard(cell) for cell in written] == cells
    assert not any(cell.lstrip().startswith(("=", "@")) for cell in written)
