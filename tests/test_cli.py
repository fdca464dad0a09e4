import io
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from recnn_pipelines import storage
from recnn_pipelines.cli import main

MISTAKES = {
    "": "required",
    "train --epochs 0": "--epochs needs a whole number at least 1",
    "train --learning-rate nan": "--learning-rate needs a number",
    "train --backbone resnet5": "did you mean 'resnet50'",
    "train --recipe quick": "one of fast, finetune, paper",
    "train --recipe fast": "needs pretrained weights",
    "train --dataset nowhere": "no folder, label table or named set",
    "train --weights nowhere.h5": "--weights needs",
    "train --bands 0,1": "counted from 1",
    "train --backbone xception --image-size 40": "at least 71",
    "train --resume": "no unfinished run",
    "train --colour": "Unrecognized arguments",
    "evaluate nowhere": "not a run folder",
    "predict nowhere a.png": "not a run folder",
    "export nowhere --format pdf --out x": "no format 'pdf'",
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


def test_inspect_cache_and_backbones(shapes, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("RECNN_CACHE_DIR", str(tmp_path / "cache"))
    for arguments, expected in (
        (["inspect", str(shapes)], "Kind: 100 PNG, 3 bands, 8-bit"),
        (["cache"], "100 images at 192 px"),
        (["cache", "clear"], "Freed 11."),
        (["backbones"], "timm/resnet50.tv_in1k"),
    ):
        assert main(arguments) == 0 and expected in capsys.readouterr().out


@given(st.lists(st.text("=+-@'\t\r\n\", a1é", max_size=5), min_size=1, max_size=4))
def test_any_text_survives_a_table_and_is_no_formula(cells):
    import csv

    storage.write_rows(stream := io.StringIO(newline=""), [cells])
    (written,) = csv.reader(io.StringIO(stream.getvalue(), newline=""))
    assert [storage.unguard(cell) for cell in written] == cells
    assert not any(cell.lstrip().startswith(("=", "@")) for cell in written)
