"""The manual's tables of options, keys and names, against the code that defines them."""

import argparse
import inspect
import re
from dataclasses import asdict, fields

import pytest

from espnet_dropdim.cli.commands import build_parser
from espnet_dropdim.data.corpora.columns import read_header
from espnet_dropdim.data.text import CASES, TextForm
from espnet_dropdim.dropout.spec import ATTENTION_KINDS, KINDS
from espnet_dropdim.espnet import decoding_flags, training_flags
from espnet_dropdim.experiment.data_settings import DataSettings
from espnet_dropdim.launch.cluster import Cluster
from espnet_dropdim.recipe.methods import Method
from espnet_dropdim.recipe.options import OPTIONS, RUN_OPTIONS, STAGE_NAMES
from espnet_dropdim.recipe.recipes import read_recipe, recipe_names
from espnet_dropdim.scoring.metrics import METRICS
from espnet_dropdim.study import spec
from espnet_dropdim.study.analyses import ANALYSES
from espnet_dropdim.support.config import SHARE, flatten, read_yaml
from espnet_dropdim.support.errors import UserError
from espnet_dropdim.tasks import ASR, MT, NOISE_KEYS, ST

# For each command, the tables that list its options: a page, and the heading of their first column.
OPTION_TABLES = {
    "run": [("recipes", "Option")],
    "study": [("studies", "Option")],
    "infer": [("espnet", "Option of `infer` and `evaluate`")],
    "evaluate": [("espnet", "Option of `infer` and `evaluate`"), ("espnet", "Option of `evaluate`")],
    "export": [],
    "score": [("recipes", "Option of `score`")],
    "compare": [("howto/compare", "Option")],
    "doctor": [("cluster", "Option of `doctor`")],
}


def rows(page, heading):
    """The cells of every table on this page whose first column has this heading."""
    text = (SHARE / f"docs/{page}.md").read_text()
    tables = re.findall(rf"(?m)^\| {re.escape(heading)} \|.*\n\|-.*\n((?:\|.*\n)+)", text)
    assert tables, f"docs/{page}.md has no table headed {heading}"
    lines = "".join(tables).splitlines()
    return [[cell.strip() for cell in re.split(r"(?<!\\)\|", line)[1:-1]] for line in lines]


def names_in(cell):
    """What the cell has in backquotes, with `a/{b,c}` spelt out as a shell would."""
    names = []
    for code in re.findall(r"`(.*?)`", cell):
        braces = re.fullmatch(r"(.*)\{(.*)\}(.*)", code)
        names += [braces[1] + part + braces[3] for part in braces[2].split(",")] if braces else [code]
    return names


def first_column(page, heading):
    return {name for row in rows(page, heading) for name in names_in(row[0])}


def flags_in(names):
    return {flag for name in names for flag in re.findall(r"--(\w+)", name)}


def flags_of(parser):
    return {action.dest for action in parser._actions if action.option_strings} - {"help"}


def commands():
    return next(action.choices for action in build_parser()._actions if action.choices)


@pytest.mark.parametrize("command", commands())
def test_the_options_of_each_command(command):
    documented = {flag for table in OPTION_TABLES[command] for flag in flags_in(first_column(*table))}
    if command == "study":  # its table refers to those of `run`
        documented |= OPTIONS.keys() - RUN_OPTIONS.keys()
    assert documented == flags_of(commands()[command])


def test_the_defaults_of_the_data_options():
    documented = {}
    for options, defaults, _ in rows("recipes", "Option"):
        documented |= zip(re.findall(r"--(\w+)", options), defaults.replace("`", "").split(", "), strict=False)
    for name, default in asdict(DataSettings()).items():
        assert OPTIONS[name].convert(documented[name]) == default, name


@pytest.mark.parametrize(
    ("heading", "add_flags", "with_another_default"),
    [
        ("Training flag", training_flags.add_arguments, set()),
        ("Decoding flag", decoding_flags._add_our_flags, {"batch_size", "ctc_weight"}),
    ],
)
def test_the_added_flags_and_their_defaults(heading, add_flags, with_another_default):
    parser = argparse.ArgumentParser()
    add_flags(parser)
    assert flags_in(first_column("plugin", heading)) == flags_of(parser) | with_another_default
    for flag, documented, _ in rows("plugin", heading):
        default = parser.get_default(*flags_in([flag]))
        if default is not None:
            assert documented.strip("`") == str(default).lower().removesuffix(".0"), flag


def test_the_training_options_that_we_lack():
    skipped, refused, _ = (names_in(row[0]) for row in rows("espnet", "Option"))
    assert set(skipped) == {*training_flags.SKIPPED, "layer_drop_rate"}
    assert {name for name in refused if ":" not in name} == set(training_flags.UNSUPPORTED)


def test_the_noises_with_their_keys_and_defaults():
    documented = {
        kind.strip("`"): dict(re.findall(r"`(\w+)`(?: \((.*?)\))?", keys)) for kind, keys, _ in rows("plugin", "`type`")
    }
    actual = {}
    for name, kind in (KINDS | ATTENTION_KINDS).items():
        keys = [key for key in inspect.signature(kind).parameters.values() if key.name != "schedule"]
        actual[name] = {key.name: "" if key.default is key.empty else str(key.default) for key in keys}
    assert documented == actual
    assert first_column("plugin", "Site") == set(NOISE_KEYS)


def test_the_methods_and_their_values():
    documented = first_column("methods", "`--method`") | first_column("language-models", "`--method`")
    assert documented == set(read_yaml(SHARE / "conf/methods.yaml"))
    for methods, _, *values in rows("methods", "`--method`"):
        for name in set(names_in(methods)) - {"base"}:
            for task, value in zip((ASR, MT, ST), values, strict=True):
                settings = flatten(Method(name).parts(task)[0]).values()
                assert next(x for x in settings if not isinstance(x, str)) == float(value), (name, task.name)


def test_the_papers_hyper_parameters():
    table = {name: [value.replace(",", "") for value in values] for name, *values in rows("methods", "Setting")}
    for column, task in enumerate(("asr", "mt", "st")):
        config = read_recipe(f"must_c/{task}1").config
        assert float(table["Peak learning rate"][column]) == config["optim_conf"]["lr"]
        assert int(table["Warm-up steps"][column]) == config["scheduler_conf"]["warmup_steps"]
        assert int(table["Epochs"][column]) == config["max_epoch"]
        batch = f"{config['batch_size']} × {config.get('accum_grad', 1)}"
        assert table["Batch size × gradient accumulation"][column] == batch


def test_the_recipes_stages_and_metrics():
    assert first_column("recipes", "Recipes") == set(recipe_names())
    stages = [row[0].replace("`", "").split() for row in rows("recipes", "Stage")]
    assert {name: int(number) for number, name in stages} == STAGE_NAMES
    assert first_column("recipes", "Metric") == set(METRICS)


def test_the_example_of_each_form_of_text():
    examples = {case.strip("`"): example.strip("`") for case, _, example, _ in rows("methods", "Case")}
    assert examples == {case: TextForm("en", case).prepare(examples["raw"]) for case in CASES}


def test_the_names_of_a_manifests_columns():
    for column, others, _ in rows("corpora", "Column"):
        (meaning,) = names_in(column)
        beside = [name for name in ("audio", "start") if name != meaning]
        for name in [meaning, *names_in(others)]:
            assert read_header([name, *beside], ("en", "de"), "a header").places[meaning] == 0, name


def test_the_keys_of_the_slurm_config(tmp_path):
    (tmp_path / "slurm.yaml").write_text("no_such_key: 1\n")
    with pytest.raises(UserError) as refusal:
        Cluster(tmp_path / "slurm.yaml")
    legal = set(re.findall(r"\w+", str(refusal.value).rpartition(":")[2]))
    assert first_column("cluster", "Key") == legal == set(read_yaml(SHARE / "conf/slurm.yaml"))


def test_the_keys_of_a_study_file():
    assert first_column("studies", "Key") == set(spec.KEYS)
    assert first_column("studies", "Row key") == set(spec.ROW_KEYS)
    documented = {name.strip("`"): set(re.findall(r"`(\w+)", keys)) for name, keys, _ in rows("studies", "Analysis")}
    assert documented == {name: {key.name for key in fields(kind)} for name, kind in ANALYSES.items()}


def test_each_shipped_study_is_in_the_table_or_with_our_results():
    shipped = {path.stem for path in SHARE.glob("conf/studies/*.yaml")}
    in_the_table = first_column("studies", "Study")
    assert in_the_table <= shipped
    assert shipped - in_the_table <= set(re.findall(r"\w+", (SHARE / "docs/results.md").read_text()))
