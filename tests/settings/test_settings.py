import dataclasses

import pytest

from recnn_pipelines import UserError
from recnn_pipelines.cli import main
from recnn_pipelines.settings import (
    AblationSettings,
    ClassifierConfig,
    StraightenerConfig,
    check_settings,
    flag,
    resolve,
)
from recnn_pipelines.settings.fields import RECIPES
from recnn_pipelines.training.trainer import schedule


def config_of(**settings):
    return resolve(check_settings(settings))


def test_recipes(shapes):
    assert config_of(dataset=shapes).model.recipe == "auto"
    assert (
        config_of(dataset=shapes, weights="none").model.recipe
        == config_of().model.recipe
        == "finetune"
    )
    assert config_of(dataset="lag").rotation.field == "disc"
    paper = config_of(dataset="lag", recipe="paper")
    expected = {"backbone": "resnet50", "image_size": 256, "batch_size": 64, "epochs": 60}
    expected |= {"l2": 5e-4, "dropout": 0.2, "alpha": 5e-4, "label_smoothing": 0, "field": "full"}
    expected |= dict.fromkeys(("pose", "augment", "class_weights"), "none")
    assert paper.flat().items() >= expected.items()
    rates = [float(schedule(paper.fit, 10)(step)) for step in (0, 199, 200, 599)]
    assert rates == pytest.approx([5e-5, 5e-5, 5e-6, 5e-7])


def test_a_recipe_is_its_values_and_not_its_name(monkeypatch):
    monkeypatch.setitem(RECIPES["classifier"], "digits", RECIPES["classifier"]["fast"])
    renamed = config_of(dataset="aid", recipe="digits", grid=5).flat()
    assert renamed == config_of(dataset="aid", recipe="fast", grid=5).flat() | {"recipe": "digits"}
    with pytest.raises(UserError, match="no setting 'frozen'"):
        config_of(frozen=True)


@pytest.mark.parametrize("kind", [ClassifierConfig, StraightenerConfig])
def test_names_are_distinct_and_recipes_use_only_those(kind):
    names = [field.name for group in kind.groups().values() for field in dataclasses.fields(group)]
    assert len(set(names)) == len(names)
    for recipe in RECIPES[kind.TASK].values():
        assert recipe.keys() <= {*names, "extends", "note", "overrules", "without_weights"}


def test_help_has_every_flag_and_the_ablation_switches_apart(capsys):
    with pytest.raises(SystemExit):
        main(["train", "--help"])
    everyday, _, switches = capsys.readouterr().out.partition(AblationSettings.TITLE)
    for name in ClassifierConfig.flags():
        assert f"  {flag(name)}" in (switches if name in AblationSettings.flags() else everyday)
