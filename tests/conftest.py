import json
import os
import subprocess
from pathlib import Path

import pytest
from helpers import TINY, write_must_c
from hypothesis import settings
from tiny_task import tiny_task

from espnet_dropdim.cli.commands import main
from espnet_dropdim.support.progress import log

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")
if not os.environ.get("DROPDIM_TEST_SLURM"):
    os.environ["SLURM_CONF"] = os.devnull  # so that no test reaches a real cluster


@pytest.fixture(autouse=True)
def _no_stale_console():
    """The command's log handler holds a stream that pytest closes after each test."""
    yield
    log.handlers.clear()


@pytest.fixture
def cli(capsys):
    """Runs the command in this process. Gives its output, or with `fails` its error message."""

    def run(*words, fails=False):
        capsys.readouterr()
        if not fails:
            main([str(word) for word in words])
            return capsys.readouterr().out
        with pytest.raises(SystemExit) as stop:
            main([str(word) for word in words])
        assert stop.value.code != 0
        return capsys.readouterr().err

    return run


@pytest.fixture(scope="session")
def shared():
    """Real corpora and known right answers, which are not part of the project."""
    folder = Path(__file__).parents[2] / "shared"
    if not (folder / "oracles").is_dir():
        pytest.skip("needs the real corpora and reference outputs in ../shared")
    return folder


@pytest.fixture(scope="session")
def old_release(tmp_path_factory):
    """The source of commit 52a5b00, to put on a PYTHONPATH."""
    source = tmp_path_factory.mktemp("release")
    archive = subprocess.run(["git", "-C", Path(__file__).parents[1], "archive", "52a5b00"], capture_output=True)
    if archive.returncode:
        pytest.skip("needs the project's git history")
    subprocess.run(["tar", "-x", "-C", source], input=archive.stdout, check=True)
    return source


@pytest.fixture
def flags(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tiny_task(tmp_path)


@pytest.fixture
def must_c(tmp_path):
    return write_must_c(tmp_path / "corpus")


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """A work folder in which the demo's three recipes have run briefly, with a space and a comma in its path."""
    work = tmp_path_factory.mktemp("trained") / "my work, folder"
    flags = "--max_epoch 2 --use_matplotlib false"
    common = ["--workdir", str(work), "--ngpu", "0", "--inference_args", "--beam_size 2"]
    main(["run", "demo/asr1", *common, "--asr_args", flags, "--asr_tag", "t", "--method", "dropdim_span"])
    main(["run", "demo/mt1", *common, "--mt_args", "--max_epoch 6", "--mt_tag", "t", "--method", "dropdim_random_ls"])
    main(["run", "demo/st1", *common, "--st_args", flags, "--st_tag", "t", "--pretrained_asr", str(work / "exp/asr_t")])
    assert json.loads((work / "exp/st_t/results.json").read_text())
    return work


@pytest.fixture
def tiny_run(cli, tmp_path):
    """Runs a recipe with a model that trains in a moment, in tmp_path/work."""

    def run(recipe, *words, fails=False):
        task = recipe.split("/")[1][:-1]
        sizes = [f"--{task}_args", TINY[task], *(["--asr_args", TINY["asr"]] if task == "st" else [])]
        decoding = ["--inference_args", "--beam_size 2 --maxlenratio -3 --maxlen_margin 0"]
        return cli("run", recipe, "--workdir", tmp_path / "work", "--ngpu", 0, *sizes, *decoding, *words, fails=fails)

    return run
