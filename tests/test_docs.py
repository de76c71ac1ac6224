"""The manual's commands, YAML, Python and links. Commands that would train are planned, and the others run."""

import re
import runpy
import shlex
import shutil

import pytest
import yaml
from helpers import write, write_audio

from espnet_dropdim.cli.arguments import attach_flags, given_options
from espnet_dropdim.cli.commands import build_parser
from espnet_dropdim.recipe.options import RunOptions
from espnet_dropdim.recipe.plan import plan
from espnet_dropdim.support.config import SHARE, merge, read_yaml
from espnet_dropdim.training.command import check_config

PAGES = [SHARE / "README.md", *sorted(SHARE.glob("docs/**/*.md"))]


def blocks(language):
    return [block for page in PAGES for block in re.findall(rf"(?s)```{language}\n(.*?)```", page.read_text())]


def commands():
    for line in (line for block in blocks("bash") for line in block.splitlines() if "[--" not in line):
        program, *words = shlex.split(line.removeprefix("DROPDIM_GPU=v100 "), comments=True)
        if program.startswith("egs2/"):
            yield ["run", program.removeprefix("egs2/").removesuffix("/run.sh"), *words]
        elif program in ("./run.sh", "espnet-dropdim") and words[:1] not in ([], ["test"]):
            yield words


@pytest.fixture
def demo_folder(trained, tmp_path, monkeypatch):
    """What a reader has after the demo, and some inputs."""
    monkeypatch.chdir(tmp_path)
    for task in ("mt", "st"):
        shutil.copytree(trained / f"exp/{task}_t", f"work/demo/exp/{task}_base_seed1")
    models = [
        "multi30k/exp/mt_parent",
        "my_text/exp/mt_tuned",
        *(f"mboshi/exp/{t}_ls_seed1" for t in ("asr", "mt", "st")),
    ]
    for model in (tmp_path / "work" / name for name in models):
        model.parent.mkdir(parents=True, exist_ok=True)
        model.symlink_to(trained / f"exp/{model.name.partition('_')[0]}_t")
    for page in PAGES:
        for name, block in re.findall(r"(?s)Save this as\s`(.*?)`.*?```\w+\n(.*?)```", page.read_text()):
            write(tmp_path / name, [block])
    (tmp_path / "results").symlink_to(SHARE / "results")
    outputs = [f"{system}{seed}.de" for system in ("base", "ours") for seed in (1, 2, 3)]
    for name in ("sentences.txt", "blind.en", "test.en", "test.de", *outputs):
        write(tmp_path / name, ["The cat sees two hats.", "The dog has one book."])
    for name in ("parent/hyp.txt", "parent/evaluation.json", "tuned/hyp.txt", "tuned/evaluation.json"):
        write(tmp_path / "out" / name, ["The cat.", "A dog."])
    for name in ("talk.flac", "question.wav", "clips/a.wav", "work/mboshi/data/dev/a.wav"):
        write_audio(tmp_path / name)


@pytest.mark.parametrize("words", list(commands()), ids=" ".join)
def test_each_command(words, cli, demo_folder):
    args = build_parser().parse_args(attach_flags(words))
    if words[0] == "run":
        assert plan(args.recipe, RunOptions().with_options(given_options(args))).config
    elif words[0] == "study":
        words = [word for word in words if word != "--estimate"]  # it would time the paper's models
        assert cli(*words, *([] if args.dry_run or args.status or args.report else ["--dry_run"]))
    elif words[0] == "doctor":
        assert "does not exist" in cli(*words, fails=True)
    else:
        assert cli(*words)


@pytest.mark.parametrize("block", blocks("yaml"), ids=lambda block: block.split("\n")[0])
def test_each_yaml_example(block, cli, demo_folder, tmp_path):
    settings = yaml.safe_load(block)
    if "methods" in settings:
        assert cli("study", write(tmp_path / "study.yaml", [block]), "--dry_run")
    else:
        task, base = ("lm", {}) if "lm" in settings else ("asr", {"input_size": 80, "decoder": "transformer"})
        check_config(task, merge(base, read_yaml(write(tmp_path / "config.yaml", [block]))))


@pytest.mark.parametrize("block", blocks("python"), ids=lambda block: block.split("\n")[0])
def test_each_python_example(block, demo_folder, capsys):
    exec(block, names := {})
    assert capsys.readouterr().out or "Jitter" in names or names["h"].shape == (8, 100, 256)


def test_the_tables_of_results_are_those_of_the_records(tmp_path):
    text = (SHARE / "docs/results.md").read_text()
    refreshed = runpy.run_path(SHARE / "local/write_results.py")["refreshed"]
    emptied = re.sub(r"(?s)(<!-- \w+: .*? -->).*?(<!-- end -->)", r"\1\2", text)
    assert emptied != text and refreshed(emptied, tmp_path) == text


def test_each_link_leads_somewhere():
    for page in PAGES:
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / file if file else page
            titles = re.findall(r"(?m)^#+ (.*)", target.read_text()) if anchor else []
            assert target.exists(), (page, file)
            assert anchor in ["", *(re.sub(r"[^\w -]", "", t.lower()).replace(" ", "-") for t in titles)], (
                page,
                anchor,
            )
