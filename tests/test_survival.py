"""Kills, full disks, changed data and V100s."""

import json
import os
import resource
import shutil
import subprocess
import sys
from pathlib import Path

import kaldiio
import pytest
import torch
from helpers import write
from killing import die_while_writing, finish, survive, with_room_for
from tiny_task import NOISE, history, weights

from espnet_dropdim.nets.transformer.encoder import DropDimTransformerEncoder
from espnet_dropdim.support.errors import UserError
from espnet_dropdim.support.files import locked
from espnet_dropdim.training import loop
from espnet_dropdim.training.command import train

ROOT = Path(__file__).parents[1]


def test_a_killed_run_ends_on_the_same_weights(flags):
    settings = [*NOISE, "--decoder_conf", "dropout_rate=0.1", "--max_epoch", "15", "--keep_nbest_models", "3"]
    finish(["mt", *flags("mt", "calm", *settings)])
    words = ["mt", *flags("mt", "exp", *settings)]
    for name in ("checkpoint.pth", "epoch.pth"):
        die_while_writing(name, words)
        assert list(Path("exp").glob(f".*{name}.partial"))
    kills, *_ = survive([*words, "--checkpoint_minutes", "0.0001"], "exp", 6)
    assert kills >= 2
    for name in ("15epoch.pth", "valid.acc.ave.pth"):
        torch.testing.assert_close(weights(f"exp/{name}"), weights(f"calm/{name}"), rtol=0, atol=0)
    assert sorted(os.listdir("exp")) == sorted(os.listdir("calm"))  # noqa: PTH208


@pytest.mark.parametrize("room", [100, 20_000, 50_000])
def test_a_full_disk_names_the_file_and_loses_nothing(room, flags):
    """There is no room for the config, for an epoch's weights, or for the checkpoint."""
    finish(["mt", *flags("mt", "calm")])
    finish(["mt", *flags("mt", "exp", "--max_epoch", "1")])
    config = Path("exp/config.yaml").read_text()
    with pytest.raises(OSError, match="too large" + (".*exp/.*pth" if room > 100 else "")):
        with_room_for(room, ["mt", *flags("mt", "exp")])
    assert len(Path("exp/config.yaml").read_text()) == len(config) and list(history()) == [1]
    finish(["mt", *flags("mt", "exp")])
    torch.testing.assert_close(weights("exp/valid.acc.ave.pth"), weights("calm/valid.acc.ave.pth"), rtol=0, atol=0)


def test_changed_text_or_features_are_refused_by_name(flags):
    train("asr", flags("asr", "exp", "--max_epoch", "1"))
    Path("text").write_text(Path("text").read_text().replace("a", "b"))
    kaldiio.save_ark("feats.ark", {key: 2 * value for key, value in dict(kaldiio.load_scp("feats.scp")).items()})
    with pytest.raises(UserError, match=r"feats\.scp: its content changed\n  text: its content changed"):
        train("asr", flags("asr", "exp"))


def test_two_processes_cannot_write_one_experiment(flags):
    with locked(Path("exp/.train.lock")), pytest.raises(UserError, match="another process is training"):
        train("mt", flags("mt"))


def test_running_out_of_gpu_memory_names_the_setting(flags, monkeypatch):
    def full(*_):
        raise torch.OutOfMemoryError("CUDA out of memory")

    monkeypatch.setattr(loop.Loop, "_forward", full)
    with pytest.raises(UserError, match=r"lower batch_size \(now 4\) and raise accum_grad"):
        train("mt", flags("mt"))


def test_an_experiment_records_how_it_was_made(flags):
    train("mt", flags("mt", "exp", "--seed", "5"))
    record = json.loads(Path("exp/provenance.json").read_text())
    [start] = record["starts"]
    assert (record["format"], record["seed"], set(record["data"])) == (1, 5, {"text", "shape"})
    assert start["command"] and start["hardware"]["cpu"] and torch.__version__.startswith(start["versions"]["torch"])
    assert (start["git_commit"] is None) == (not (ROOT / ".git").exists())
    assert "output_dir: exp\n" in Path("exp/config.yaml").read_text()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda state: state.update(format=3), "format 3, from a later release"),
        (lambda state: state["model"].popitem(), "do not fit"),
        (lambda state: state.update(code=Path("x")), "more than tensors"),
    ],
)
def test_a_checkpoint_that_cannot_be_trusted_is_refused(change, message, flags):
    train("mt", flags("mt", "exp", "--max_epoch", "1"))
    change(state := weights("exp/checkpoint.pth"))
    torch.save(state, "exp/checkpoint.pth")
    with pytest.raises(UserError, match=message):
        train("mt", flags("mt"))


def test_a_checkpoint_of_release_0_1_resumes_with_loss_scaling(flags, monkeypatch):
    """It has no fingerprints, counts the flags of distributed training among its settings, and Adam is not fused."""
    monkeypatch.setattr(loop, "choose_precision", lambda *_: torch.float16)
    train("mt", flags("mt", "exp", "--max_epoch", "1"))
    state = weights("exp/checkpoint.pth")
    del state["data"]
    state["settings"] |= {"distributed": False, "dist_backend": "nccl", "dist_rank": None, "unused_parameters": False}
    state["optimizers"][0]["param_groups"][0]["fused"] = None
    torch.save(state, "exp/checkpoint.pth")
    train("mt", flags("mt"))
    assert list(history()) == [1, 2, 3]


def test_raising_max_epoch_under_the_default_tag_goes_on_from_the_shorter_run(tiny_run, must_c, tmp_path):
    tiny_run("must_c/mt1", "--corpus", must_c, "--stop_stage", 11, "--mt_args", "--max_epoch 2")
    [shorter] = tmp_path.glob("work/exp/*")
    output = tiny_run("must_c/mt1", "--stop_stage", 11, "--mt_args", "--max_epoch 3")
    assert "resuming after epoch 2" in output and "epoch 2/3" not in output and len(history(shorter)) == 2
    [longer] = set(tmp_path.glob("work/exp/*")) - {shorter}
    tiny_run("must_c/mt1", "--corpus", must_c, "--workdir", tmp_path / "fresh", "--mt_args", "--max_epoch 3")
    fresh = weights(tmp_path / "fresh/exp" / longer.name / "valid.acc.ave.pth")
    torch.testing.assert_close(weights(longer / "valid.acc.ave.pth"), fresh, rtol=0, atol=0)


@pytest.mark.parametrize("noise", [{"type": "dropdim_random", "rate": 0.1}, {"type": "dropdim_span", "max_span": 40}])
def test_the_papers_rates_stay_finite_in_float16_through_12_layers(noise):
    torch.manual_seed(0)
    encoder = DropDimTransformerEncoder(80, after_residual=noise, num_blocks=12, linear_units=64, input_layer="linear")
    encoder.embed[0].weight.data *= 30
    with torch.autocast("cpu", torch.float16):
        output = encoder(30 * torch.randn(4, 12, 80), torch.tensor([12, 12, 9, 5]))[0]
    (1024 * output[..., 0].float().mean()).backward()
    assert output.isfinite().all() and all(p.grad.isfinite().all() for p in encoder.parameters())


@pytest.mark.parametrize(("builds", "fails"), [("sm_75 sm_80", True), ("sm_70 sm_80", False)])
def test_doctor_checks_the_build_against_a_v100(builds, fails, capsys, monkeypatch):
    from espnet_dropdim.cli.doctor import check_gpus

    faked = {"is_available": True, "device_count": 4, "get_device_capability": (7, 0), "get_device_name": "V100"}
    for name, value in (faked | {"get_arch_list": builds.split()}).items():
        monkeypatch.setattr(torch.cuda, name, lambda *_, value=value: value)
    assert check_gpus() != fails
    assert capsys.readouterr().out.count("DROPDIM_GPU=v100" if fails else "trains in float16") == 4


def test_the_environment_gets_a_v100_build_when_it_sees_one_or_is_told_to(tmp_path):
    """A script stands in for Python, and notes what it is asked to install."""
    shutil.copytree(ROOT / "local", tmp_path / "local")
    shutil.copy(ROOT / "pyproject.toml", tmp_path)
    python = ["#!/bin/sh", f'echo "$@" >>"{tmp_path}/calls"', 'case "$1 $2" in', '"-c "*) echo "$0";;']
    python += ['"-m venv") rm -rf .venv; mkdir -p .venv/bin; cp "$0" .venv/bin/python;;', "esac"]
    write(tmp_path / "bin/python", python).chmod(0o755)

    def installs(card=None, **variables):
        write(tmp_path / "bin/nvidia-smi", ["#!/bin/sh", f"echo {card}" if card else "exit 9"]).chmod(0o755)
        write(tmp_path / "calls", [])
        variables |= {"PATH": f"{tmp_path}/bin:{os.environ['PATH']}", "PYTHON": str(tmp_path / "bin/python")}
        subprocess.run([tmp_path / "local/environment.sh"], env=variables, check=True, capture_output=True)
        calls = (tmp_path / "calls").read_text()
        return "cu126" if "--torch-backend cu126" in calls else "default" if "--editable" in calls else None

    assert [installs(), installs("9.0"), installs("7.0"), installs()] == ["default", None, "cu126", None]
    assert "nvidia-" not in (tmp_path / ".venv/constraints.txt").read_text()
    assert [installs(DROPDIM_GPU="other"), installs("7.0"), installs(DROPDIM_GPU="V100")] == ["default", None, "cu126"]


def test_a_full_disk_ends_the_command_with_status_1(flags):
    done = subprocess.run(
        [sys.executable, "-m", "espnet_dropdim.bin.mt_train", *flags("mt")],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000)),
        capture_output=True,
    )
    assert done.returncode == 1 and b"checkpoint.pth" in done.stderr.splitlines()[-1]


def test_a_checkpoint_from_before_a_flag_existed_resumes(flags):
    train("mt", flags("mt", "exp", "--max_epoch", "1"))
    state = weights("exp/checkpoint.pth")
    del state["settings"]["scaled_embed_init"]
    state["settings"]["a_flag_that_has_gone"] = 1
    torch.save(state, "exp/checkpoint.pth")
    with pytest.raises(UserError, match="scaled_embed_init: its default -> True"):
        train("mt", flags("mt", "exp", "--scaled_embed_init", "true"))
    train("mt", flags("mt"))
    assert list(history()) == [1, 2, 3]


def test_damaged_files_of_a_drop_in_are_named_before_any_training(flags):
    train("asr", flags("asr", "exp", "--max_epoch", "2"))
    Path("exp/1epoch.pth").rename("kept")
    with pytest.raises(UserError, match=r"1epoch\.pth is missing or damaged"):
        train("asr", flags("asr"))
    Path("kept").rename("exp/1epoch.pth")
    Path("exp/2epoch.pth").unlink()  # the checkpoint has these weights
    train("asr", flags("asr"))
    assert list(history()) == [1, 2, 3]
    os.truncate("exp/checkpoint.pth", 8000)
    with pytest.raises(UserError, match=r"checkpoint\.pth is damaged.*remove it"):
        train("asr", flags("asr"))
    os.truncate("feats.ark", 5000)
    with pytest.raises(UserError, match=r"feats\.ark: is cut short"):
        train("asr", flags("asr", "other"))


def test_initial_weights_of_another_vocabulary_are_refused(flags):
    train("mt", flags("mt", "parent", "--max_epoch", "1"))
    start = "parent/valid.acc.ave.pth"
    train("mt", flags("mt", "same", "--max_epoch", "1", "--init_param", start))
    write(Path("tokens"), ["<blank>", "<unk>", *"dcba", "<sos/eos>"])
    for taken in (start, f"{start}:decoder:decoder", f"{start}:::decoder"):
        with pytest.raises(UserError, match="another vocabulary"):
            train("mt", flags("mt", "other", "--init_param", taken))
    train("mt", flags("mt", "other", "--max_epoch", "1", "--init_param", f"{start}:encoder:encoder"))
    shutil.copyfile("other/1epoch.pth", start)
    with pytest.raises(UserError, match=f"{start}: its content changed"):
        train("mt", flags("mt", "other", "--init_param", f"{start}:encoder:encoder"))
