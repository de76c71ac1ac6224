"""`penalty: auto`."""

import json
import shutil

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from espnet_dropdim.recipe.length_bonus import choose_bonus
from espnet_dropdim.recipe.options import RunOptions
from espnet_dropdim.recipe.plan import plan
from espnet_dropdim.recipe.recipes import recipe_names


@given(st.integers(-10, 30))
def test_the_peak_is_found_in_at_most_two_searches(tenths):
    searches = []

    def score(bonuses):
        searches.append(bonuses)
        return {bonus: -abs(bonus - tenths / 10) for bonus in bonuses}

    assert choose_bonus(score)[0] == tenths / 10
    assert len(searches) == (1 if 0 < tenths < 16 else 2)


def test_a_tie_goes_to_the_middle():
    assert choose_bonus(lambda bonuses: dict.fromkeys(bonuses, 0.0))[0] == 0.8


@pytest.mark.parametrize("recipe", [name for name in recipe_names() if name.endswith(("mt1", "st1"))])
def test_it_is_the_default_of_translation(recipe):
    assert plan(recipe, RunOptions()).inference["penalty"] == "auto"


def test_the_choice_is_the_validation_sets_best_and_is_stored_with_the_model(trained, cli, tmp_path):
    work = shutil.copytree(trained, tmp_path / "work", symlinks=True, ignore=shutil.ignore_patterns("*.wav", "*.ark"))
    exp = work / "exp/mt_t"
    results = json.loads((exp / "results.json").read_text())
    choice = json.loads(next(exp.glob("decode*/dev.en-de/length_bonus.json")).read_text())
    bonus = choice["penalty"]
    assert results["dev.en-de"]["bleu"] == choice["validation"][str(bonus)] == max(choice["validation"].values())
    cli("export", exp, tmp_path / "model")
    assert yaml.safe_load((tmp_path / "model/decode.yaml").read_text())["penalty"] == bonus

    words = ["run", "demo/mt1", "--workdir", work, "--mt_tag", "t", "--stage", 12, "--ngpu", 0, "--inference_args"]
    cli(*words, f"--beam_size 2 --penalty {bonus}")
    for name, figures in json.loads((exp / "results.json").read_text()).items():
        assert figures | {"penalty": bonus} == results[name]
