"""The trainer, through the drop-in's flags."""

import subprocess
import sys

import pytest
import torch
from helpers import write
from tiny_task import NOISE, history, weights

from espnet_dropdim.espnet.arguments import parse_args
from espnet_dropdim.plugin import ESPNET_TASKS
from espnet_dropdim.support.devices import gpu_problem
from espnet_dropdim.support.errors import UserError
from espnet_dropdim.support.precision import choose_precision
from espnet_dropdim.training import checkpoints, loop
from espnet_dropdim.training.command import TRAINING_TASKS, train
from espnet_dropdim.training.trainer import derive_seed


@pytest.mark.parametrize("task", ["asr", "mt", "st"])
def test_each_task_learns_and_writes_espnets_files(task, flags, tmp_path):
    train(task, flags(task, "exp", *NOISE))
    assert history()[3]["valid"]["loss"] < history()[1]["valid"]["loss"]
    names = {path.name for path in (tmp_path / "exp").iterdir()}
    assert {"config.yaml", "latest.pth", "valid.acc.best.pth", "valid.acc.ave.pth", "valid.loss.ave_3best.pth"} <= names


def test_updates_equal_stock_espnets_trainer(flags):
    """With one batch and no noise, the seed decides nothing but the first weights."""
    same = ["--batch_size", "24", "--model_conf", "lsm_weight=0.1", "--optim", "sgd", "--grad_clip", "1"]
    train("mt", flags("mt", "ours", *same, "--precision", "float32"))
    stock = ["--encoder", "transformer", "--decoder", "transformer", "--use_tensorboard", "false"]
    ESPNET_TASKS["mt"].main(cmd=flags("mt", "stock", *same, *stock, "--model_conf", "report_bleu=false"))
    torch.testing.assert_close(weights("ours/3epoch.pth"), weights("stock/3epoch.pth"), rtol=1e-4, atol=1e-6)
    assert not torch.equal(*(weights(f"ours/{n}epoch.pth")["decoder.output_layer.bias"] for n in (2, 3)))


def test_the_drop_in_runs_as_a_module_and_logs_plain_lines(flags, tmp_path):
    command = [sys.executable, "-m", "espnet_dropdim.bin.mt_train", *flags("mt", "exp", "--use_matplotlib", "true")]
    log = subprocess.run([*command, "--log_interval", "2"], capture_output=True, check=True).stderr
    assert b"epoch 1/3, batch 2/6" in log and b"epoch 3/3: train loss" in log and b"\r" not in log
    assert (tmp_path / "exp/images/loss.png").read_bytes().startswith(b"\x89PNG")


def test_resuming_takes_more_epochs_and_refuses_other_changes(flags, tmp_path):
    train("mt", flags("mt", "exp", "--max_epoch", "1"))
    config = (tmp_path / "exp/config.yaml").read_bytes()
    with pytest.raises(UserError, match=r"optim_conf.lr: 0.01 -> 0.5"):
        train("mt", flags("mt", "exp", "--optim_conf", "lr=0.5"))
    with pytest.raises(UserError, match="--resume true"):
        train("mt", flags("mt", "exp", "--resume", "false"))
    assert (tmp_path / "exp/config.yaml").read_bytes() == config
    train("mt", flags("mt", "exp"))
    assert list(history()) == [1, 2, 3]


def test_the_average_is_of_the_best_epochs_and_the_rest_are_pruned(flags, tmp_path):
    train(
        "mt",
        flags("mt", "exp", "--max_epoch", "5", "--keep_nbest_models", "2", "--best_model_criterion", "valid,loss,max"),
    )
    best = sorted(history(), key=lambda epoch: -history()[epoch]["valid"]["loss"])[:2]
    assert {path.name for path in tmp_path.glob("exp/*epoch.pth")} == {f"{epoch}epoch.pth" for epoch in [*best, 5]}
    first, second = (weights(f"exp/{epoch}epoch.pth") for epoch in best)
    torch.testing.assert_close(weights("exp/valid.loss.ave.pth"), {k: (first[k] + second[k]) / 2 for k in first})


def test_averaging_does_not_sum_integer_buffers(tmp_path):
    for n in (1, 2):
        torch.save({"w": torch.tensor(float(n)), "count": torch.tensor(10 * n)}, tmp_path / f"{n}.pth")
    assert checkpoints.average([tmp_path / "1.pth", tmp_path / "2.pth"]) == {"w": 1.5, "count": 10}


@pytest.mark.parametrize(
    ("data", "message"),
    [({"train_on": "nan.scp"}, "made no update"), ({"validate_on": "nan.scp"}, "no epoch has a finite")],
)
def test_a_run_that_learns_nothing_finite_fails(data, message, flags, tmp_path):
    with pytest.raises(UserError, match=message):
        train("asr", flags("asr", **data))
    assert not list(tmp_path.glob("exp/*ave*")) and not list(tmp_path.glob("exp/*best*"))


def test_accumulation_beyond_the_batch_count_still_updates(flags):
    train("mt", flags("mt", "exp", "--accum_grad", "100"))
    assert history()[3]["valid"]["loss"] < history()[1]["valid"]["loss"]


def test_patience_stops_a_run(flags):
    never_better = ["--early_stopping_criterion", "valid", "loss", "max"]
    train("mt", flags("mt", "exp", "--max_epoch", "9", "--patience", "1", *never_better))
    assert list(history()) == [1, 2, 3]


def test_seeds_share_neither_masks_nor_batch_orders(flags, monkeypatch):
    assert len({derive_seed(seed, epoch) for seed in range(30) for epoch in range(100)}) == 3000
    orders, real_train = [], loop.Loop.train

    def spy(self, batches, *rest):
        orders.append((tuple(ids[0] for ids, _ in batches), torch.initial_seed()))
        return real_train(self, batches, *rest)

    monkeypatch.setattr(loop.Loop, "train", spy)
    for seed in ("1", "2"):
        train("mt", flags("mt", seed, "--seed", seed, "--batch_size", "2"))
    assert [len(set(column)) for column in zip(*orders, strict=True)] == [6, 6]


@pytest.mark.parametrize(
    ("capability", "dtype"), [((7, 0), torch.float16), ((7, 5), torch.float16), ((9, 0), torch.bfloat16)]
)
def test_precision_follows_the_gpu(capability, dtype, monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: capability)
    assert choose_precision("auto", torch.device("cuda")) == dtype


@pytest.mark.parametrize(
    ("capability", "builds", "works"),
    [
        ((7, 0), "sm_75 sm_80 compute_120", False),
        ((7, 0), "sm_70", True),
        ((8, 9), "sm_86", True),
        ((9, 0), "sm_86", False),
    ],
)
def test_a_gpu_that_torch_has_no_kernels_for_is_noticed(capability, builds, works, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda index: capability)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "get_arch_list", builds.split)
    assert (gpu_problem() is None) == works


@pytest.mark.parametrize(("flag", "dtype"), [("avx2", torch.float32), ("avx512_bf16", torch.bfloat16)])
def test_precision_follows_the_cpu(flag, dtype, monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {flag: True})
    assert choose_precision("auto", torch.device("cpu")) == dtype


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_reduced_precision_learns(dtype, flags, monkeypatch):
    """float16 runs here on the CPU, with the loss scaling that a V100 gets."""
    monkeypatch.setattr(loop, "choose_precision", lambda *_: dtype)
    train("asr", flags("asr", "exp", *NOISE))
    assert history()[3]["valid"]["loss"] < history()[1]["valid"]["loss"]
    assert bool(weights("exp/checkpoint.pth")["scaler"]) == (dtype == torch.float16)


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        (["--grad_noise", "true"], "grad_noise: .* lacks"),
        (["--ngpu", "64"], "GPU .* is needed, but torch sees"),
        (["--model_conf", "lsm_wieght=0.1"], "did you mean 'lsm_weight'"),
        (["--model_conf", "lsm_weight=1.5"], r"\[0, 1\)"),
        ([*NOISE, "--encoder", "transformer"], "needs `encoder: dropdim_transformer`"),
        (["--best_model_criterion", "valid,bleu,max"], "names nothing that this model reports.*acc"),
        (["--precision", "float16"], "needs a GPU"),
    ],
)
def test_bad_options_are_refused_by_name(extra, message, flags):
    with pytest.raises(UserError, match=message):
        train("asr", flags("asr", "exp", *extra))


def test_a_config_may_spell_out_every_default():
    defaults = {action.dest: action.default for action in TRAINING_TASKS["mt"].get_parser()._actions[1:]}
    args = parse_args(TRAINING_TASKS["mt"].get_parser(), [], defaults)
    assert args.print_config is False and args.ddp_comm_hook is None


def test_an_scp_command_is_not_run(flags, tmp_path):
    write(tmp_path / "pipe.scp", ["u00 touch ran |"])
    with pytest.raises(UserError, match=r"pipe\.scp:1: is a command"):
        train("asr", flags("asr", train_on="pipe.scp"))
    assert not (tmp_path / "ran").exists()
