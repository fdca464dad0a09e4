"""The choices under `--time-limit`, on a made-up machine. benchmarks/limits.py times real ones."""

import math
import time

import pytest

from recnn_pipelines.runs.folder import RunFolder
from recnn_pipelines.settings import check_settings, resolve
from recnn_pipelines.training.budget import Budget
from recnn_pipelines.training.classifier.costs import Costs, Effort
from recnn_pipelines.training.classifier.ladder import Ladder
from recnn_pipelines.training.prepare import prepare
from recnn_pipelines.training.workers import Workers

pytestmark = pytest.mark.download


@pytest.fixture
def climb(shapes, pretrained, tmp_path, monkeypatch):
    """With so many seconds left, where each view of the whole set at 192 px takes 100."""

    def seconds(costs, effort, rung):
        return 100 * (effort.size / 192) ** 2 * (effort.cached_views + effort.views)

    def climb(left, **settings):
        monkeypatch.setattr(Costs, "of", seconds)
        monkeypatch.setattr(Budget, "left", left)
        config = resolve(check_settings({"dataset": shapes, "time_limit": 999, **settings}))
        dataset = prepare(config, RunFolder(tmp_path), lambda: None)
        budget = Budget(999, time.monotonic(), tmp_path / "choices.json", Workers())
        return Ladder(config, dataset, tmp_path / "features", budget)

    return climb


def test_a_short_limit_takes_fewer_views_and_pixels_and_a_resumed_run_the_same(climb):
    ladder = climb(100)
    assert ladder.effort == Effort(128, 1, 1, False) and "time limit" in ladder.summary
    assert climb(math.inf).effort == ladder.effort


def test_a_limit_that_cannot_be_held_says_so_and_leaves_the_users_flags(climb, capsys):
    assert climb(1, image_size=64, cached_views=2).effort == Effort(64, 2, 1, False)
    assert "past the --time-limit" in capsys.readouterr().err


def test_with_time_to_spare_easy_data_gets_more(climb):
    ladder = climb(1e6, image_size=96)
    assert not ladder.hard and ladder.effort == Effort(96, 5, 4, False)
