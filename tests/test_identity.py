"""One identity: a change gives another run or a refusal, and a harmless one gives the same run."""

import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
import yaml
from helpers import TINY, write, write_must_c
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import espnet_dropdim
from espnet_dropdim.cli.commands import main
from espnet_dropdim.experiment import identity
from espnet_dropdim.experiment.folder import Experiment
from espnet_dropdim.experiment.trained import TrainedModel
from espnet_dropdim.recipe.options import RunOptions
from espnet_dropdim.recipe.plan import plan
from espnet_dropdim.recipe.runner import is_done
from espnet_dropdim.support.config import SHARE, flatten, merge, nested, read_yaml
from espnet_dropdim.support.errors import UserError
from espnet_dropdim.tasks import TASKS
from espnet_dropdim.training.command import TRAINING_TASKS

SHORT = "--beam_size 2 --maxlenratio -3 --maxlen_margin 0"
HARMLESS = [
    {"num_workers": 3},
    {"log_interval": 7},
    {"use_matplotlib": True},
    {"compile": True},
    {"accum_grad": 1},
    {"patience": None},
    {"grad_clip": 5},
    {"keep_nbest_models": [5]},
    {"best_model_criterion": "valid,acc,max"},
    {"encoder_conf": {"block_input": None}},
    {"optim_conf": {"lr": "7e-4"}},
]


def planned(recipe, overlay=None, **options):
    task = recipe.partition("/")[2][:-1]
    return plan(recipe, RunOptions().with_options(options).with_overlay(task, overlay or {}))


def other_values(value):
    if isinstance(value, bool):
        return st.just(not value)
    if isinstance(value, int | float):
        return st.sampled_from([value + 1, 2 * value + 2, None])
    return st.sampled_from(["other"] if value is None else ["other", None])


@st.composite
def a_changed_setting(draw, run):
    everything = identity.training_defaults(run.task) | flatten(run.config)
    fixed = ("seed", "encoder_conf.input_layer", *identity.HARMLESS)
    key = draw(
        st.sampled_from(sorted(k for k in everything if k not in fixed and not k.endswith(("_conf", "schedule"))))
    )
    return nested(key, draw(other_values(everything[key])))


@pytest.mark.parametrize("recipe", ["must_c/asr1", "must_c/mt1", "must_c/st1", "ptb/lm1"])
@given(data=st.data())
def test_different_settings_never_share_a_folder(recipe, data):
    base = planned(recipe, method="dropdim_random")
    first, second = (data.draw(a_changed_setting(base)) for _ in range(2))
    runs = [base]
    for overlay in (first, second, merge(first, second)):
        try:
            runs.append(planned(recipe, overlay, method="dropdim_random"))
        except UserError:
            continue
    configs = {json.dumps(run.config, sort_keys=True) for run in runs}
    assert len({run.exp for run in runs}) == len({run.identity.fingerprint for run in runs}) == len(configs)


def test_each_option_of_the_data_and_of_the_start_gives_another_run():
    changes = [{}, {"seed": 2}, {"tgt_lang": "fr"}, {"src_lang": "fr"}, {"feats_type": "fbank"}, {"nbpe": 99}]
    changes += [{"min_frames": 5}, {"max_frames": 5}, {"max_chars": 5}, {"train_share": 0.5}]
    changes += [{"speed_perturb_factors": "0.9 1"}, {"pretrained_asr": "none"}, {"pretrained_asr": "a.pth"}]
    changes += [{"asr_args": "--max_epoch 3"}, {"st_args": "--max_epoch 3"}, {"st_args": "--normalize null"}]
    runs = [planned("must_c/st1", **change) for change in changes]
    assert len({run.exp for run in runs}) == len({run.identity.fingerprint for run in runs}) == len(runs)


def test_a_tag_says_what_differs_where_that_is_short():
    tags = [
        planned("demo/mt1", method="ls", mt_args=f"--optim_conf lr={rate} --scheduler_conf warmup_steps={steps}").exp
        for rate, steps in ((0.0045, 750), (0.0057, 2550))
    ]
    assert [tag.name for tag in tags] == [
        "mt_ls_seed1_lr=0.0045_warmup_steps=750",
        "mt_ls_seed1_lr=0.0057_warmup_steps=2550",
    ]


@pytest.mark.parametrize("task", TASKS)
def test_the_table_of_defaults_is_espnets(task):
    """After adding a flag, run local/write_training_defaults.py."""
    actions = TRAINING_TASKS[task].get_parser()._actions
    expected = {action.dest: action.default for action in actions if action.dest not in (*identity.HARMLESS, "help")}
    table = read_yaml(Path(espnet_dropdim.__file__).with_name("experiment") / "training_defaults.yaml")
    assert identity.deciding_settings(expected, table["all"] | table[task]) == {}


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    """A tiny MT run under the tag t, which started from a file of weights."""
    folder = tmp_path_factory.mktemp("identity")
    options = {"corpus": write_must_c(folder), "workdir": folder / "work", "ngpu": 0, "inference_args": SHORT}
    options |= {"mt_tag": "t", "mt_args": f"{TINY['mt']} --init_param {folder / 'start.pth'}"}
    torch.save({"decoder.after_norm.bias": torch.zeros(48)}, folder / "start.pth")
    main(["run", "must_c/mt1", *(f"--{name}={value}" for name, value in options.items())])
    return options


def as_words(options):
    return [f"--{name}={value}" for name, value in options.items()]


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(data=st.data())
def test_a_finished_run_stands_for_no_other_setting(data, finished, cli):
    overlay = data.draw(a_changed_setting(planned("must_c/mt1", **finished)))
    [(key, value)] = flatten(overlay).items()
    section, _, inner = key.partition(".")
    flag = f"--{section} {inner}={json.dumps(value)}" if inner else f"--{key} {json.dumps(value)}"
    assert not is_done(planned("must_c/mt1", overlay, **finished), 1, 13)
    error = cli("run", "must_c/mt1", *as_words(finished), "--mt_args", flag, "--stage", 12, fails=True)
    assert key in error or "ctc" in key


@given(st.lists(st.sampled_from(HARMLESS), min_size=1, max_size=4))
def test_a_harmless_change_is_the_same_run(finished, changes):
    overlay = {key: value for change in changes for key, value in change.items()}
    assert is_done(planned("must_c/mt1", overlay, **finished, nj=1), 1, 13)
    assert planned("must_c/mt1", overlay).exp.name == "mt_base_seed1"


@pytest.mark.parametrize("name", ["train.en", "train.de", "dev.en", "dev.de", "start.pth"])
def test_an_input_counts_by_its_content_and_not_by_its_time(name, finished, cli):
    path = next(finished["workdir"].parent.rglob(name))
    before, content = path.stat(), path.read_bytes()
    if name == "start.pth":
        torch.save({"decoder.after_norm.bias": torch.ones(48)}, path)
    else:
        path.write_bytes(content.replace(b"Satz", b"Satt").replace(b"One", b"Own"))
    assert path.stat().st_size == before.st_size
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    try:
        assert not is_done(planned("must_c/mt1", **finished), 1, 13)
        assert "its content changed" in cli("run", "must_c/mt1", *as_words(finished), fails=True)
    finally:
        path.write_bytes(content)
    assert "mt_t is up to date" in cli("run", "must_c/mt1", *as_words(finished))
    os.utime(path, (1, 1))
    assert is_done(planned("must_c/mt1", **finished), 1, 13)


def test_decoding_alone_refuses_what_is_said_wrongly_and_needs_no_more(finished, cli):
    words = ["run", "must_c/mt1", "--workdir", finished["workdir"], "--mt_tag", "t", "--stage", 12]
    error = cli(*words, "--method", "dropdim_span", "--seed", 7, fails=True)
    assert "seed: 1 -> 7" in error and "encoder_conf.after_residual.type" in error
    assert "BLEU" in cli(*words, "--inference_args", SHORT)


@pytest.mark.parametrize(
    "name",
    [
        "data/local/corpus.en-de/.stamp.json",
        "data/local/corpus.en-de/corpus.json",
        "data/token_list/*/bpe.model",
        "dump/*stats*/.stamp.json",
        "exp/mt_t/experiment.json",
        "exp/mt_t/history.json",
        "exp/mt_t/provenance.json",
        "exp/mt_t/decoding.json",
        "exp/mt_t/results.json",
        "exp/mt_t/valid.acc.ave_1best.pth",
        "exp/mt_t/decode*/score/figures.json",
        "exp/mt_t/decode*/dev.en-de/capped",
    ],
)
def test_what_can_be_rebuilt_is_rebuilt(name, finished, cli, tmp_path):
    work = shutil.copytree(finished["workdir"], tmp_path / "work", symlinks=True)
    [path] = work.glob(name)
    path.write_bytes(b"")
    options = finished | {"workdir": work}
    cli("run", "must_c/mt1", *as_words(options))
    assert is_done(planned("must_c/mt1", **options), 1, 13)
    for file in ("results.json", "decoding.json", "valid.acc.ave.pth"):
        assert (work / "exp/mt_t" / file).read_bytes() == (finished["workdir"] / "exp/mt_t" / file).read_bytes()


def test_features_that_are_cut_short_are_made_again(cli, must_c, tmp_path):
    words = ["run", "must_c/asr1", "--corpus", must_c, "--workdir", tmp_path, "--stop_stage", 3]
    cli(*words)
    ark = tmp_path / "dump/mfcc/train.en-de/feats.1.ark"
    whole = ark.read_bytes()
    os.truncate(ark, len(whole) - 100)
    notes = write(ark.with_name("notes.txt"), ["mine"])
    cli(*words)
    assert ark.read_bytes() == whole and notes.read_text() == "mine\n"


def test_a_shorter_run_that_has_lost_an_epoch_is_not_taken_over(tiny_run, must_c, tmp_path):
    tiny_run("must_c/mt1", "--corpus", must_c, "--stop_stage", 11, "--mt_args", "--max_epoch 2")
    next(tmp_path.glob("work/exp/*/1epoch.pth")).unlink()
    output = tiny_run("must_c/mt1", "--stop_stage", 11, "--mt_args", "--max_epoch 3")
    assert "1epoch.pth is missing" in output and "epoch 1/3" in output


def test_st_resumes_in_a_process_that_has_not_trained_its_asr_run(tiny_run, must_c, tmp_path):
    tiny_run("must_c/st1", "--corpus", must_c, "--st_tag", "t", "--stop_stage", 11)
    torch.backends.cudnn.enabled = True  # as in a new process
    assert "resuming after epoch 1" in tiny_run("must_c/st1", "--st_tag", "t", "--st_args", "--max_epoch 2")


def test_scoring_infer_and_export_take_the_same_weights(tiny_run, cli, must_c, tmp_path):
    criteria = "--best_model_criterion train,optim0_lr0,min valid,loss,min --max_epoch 3 --keep_nbest_models 1"
    tiny_run("must_c/mt1", "--corpus", must_c, "--mt_tag", "t", "--mt_args", criteria, "--stop_stage", 14)
    exp = tmp_path / "work/exp/mt_t"
    cli("export", exp, tmp_path / "model")
    assert "train.optim0_lr0.ave.pth" in (exp / "RESULTS.md").read_text()
    scored, other = (torch.load(exp / f"{name}.ave.pth") for name in ("train.optim0_lr0", "valid.loss"))
    assert any(not torch.equal(scored[name], other[name]) for name in scored)
    for folder in (exp, exp / "export", tmp_path / "model"):
        torch.testing.assert_close(torch.load(TrainedModel.read(folder).weights), scored, rtol=0, atol=0)


def test_decodings_that_end_together_all_finish_and_agree(tmp_path):
    experiment = Experiment(tmp_path)

    def choose(penalty):
        experiment.choose_decoding({"penalty": penalty}, {"dev": {"bleu": penalty}}, [str(penalty)], replace=True)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(choose, range(100)))
    penalty = experiment.chosen_decoding()["penalty"]
    assert json.loads(experiment.results_file.read_text()) == {"dev": {"bleu": penalty}}
    assert (tmp_path / "RESULTS.md").read_text() == f"{penalty}\n"


def test_base_is_refused_under_a_config_that_regularises(tmp_path):
    smoothed = merge(read_yaml(SHARE / "conf/train/demo_mt.yaml"), {"model_conf": {"lsm_weight": 0.1}})
    path = write(tmp_path / "mine.yaml", [yaml.safe_dump(smoothed)])
    with pytest.raises(UserError, match=r"mine\.yaml sets model_conf\.lsm_weight"):
        planned("demo/mt1", mt_config=path, method="base")
    assert planned("demo/mt1", mt_config=path).config["model_conf"]["lsm_weight"] == 0.1


def test_another_corpus_does_not_take_the_place_of_the_first(cli, tmp_path):
    for name in ("first", "second"):
        for lang in ("en", "de", "fr"):
            write(tmp_path / name / f"train.{lang}", [f"{name} {lang} {number}" for number in range(30)])
    words = ["run", "custom/mt1", "--workdir", tmp_path / "work", "--stop_stage", 1, "--corpus"]
    cli(*words, tmp_path / "first")
    for other in ([tmp_path / "second"], [tmp_path / "first", "--tgt_lang", "fr"]):
        assert "another --workdir" in cli(*words, *other, fails=True)
    assert "up to date" in cli(*words, tmp_path / "first")
    assert "30" not in cli(*words, (tmp_path / "first").rename(tmp_path / "moved"))


@pytest.mark.parametrize(
    "words",
    [
        ["run", "demo/mt1", "--corpus", "a", "--corpus", "b"],
        ["run", "demo/mt1", "--method", "ls", "--method", "drophead"],
        ["score", "--metric", "wer", "--ref", "r", "--hyp", "a", "--hyp", "b"],
        ["study", "demo", "--corpus", "demo=a", "--corpus", "demo=b"],
    ],
)
def test_a_second_value_does_not_silently_replace_the_first(words, cli):
    assert "one " in cli(*words, fails=True).splitlines()[-1]
