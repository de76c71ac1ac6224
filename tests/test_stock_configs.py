"""The options in ESPnet's own recipes: each is honoured, skipped with a line, or left to ESPnet's trainer."""

import sys
from pathlib import Path

import pytest
import torch
from tiny_task import weights

from espnet_dropdim.cli import interpreter
from espnet_dropdim.espnet.arguments import parse_args
from espnet_dropdim.espnet.training_flags import check_options
from espnet_dropdim.support.errors import Unsupported
from espnet_dropdim.training.command import TRAINING_TASKS, train


def test_options_that_only_add_files_are_skipped_in_one_line(flags, caplog):
    extras = ["--nbest_averaging_interval", "1", "--num_att_plot", "1", "--use_wandb", "true"]
    train("mt", flags("mt", "stock", *extras, "--decoder_conf", "layer_drop_rate=0.2", "--max_epoch", "1"))
    [line] = [message for message in caplog.messages if "skipping" in message]
    assert all(name in line for name in ("nbest_averaging_interval", "num_att_plot", "use_wandb", "layer_drop_rate"))
    train("mt", flags("mt", "plain", "--max_epoch", "1"))
    torch.testing.assert_close(weights("stock/1epoch.pth"), weights("plain/1epoch.pth"), rtol=0, atol=0)


def test_the_interpreter_hands_an_option_that_we_lack_to_espnets_trainer(flags, monkeypatch, capsys):
    words = flags("mt", "exp", "--encoder_conf", "after_residual={type: dropdim_random, rate: 0.1}")
    words += ["--grad_noise", "true", "--max_epoch", "1", "--use_tensorboard", "false"]
    words += ["--use_matplotlib", "true", "--num_att_plot", "1", "--model_conf", "report_bleu=false"]
    monkeypatch.setattr(sys, "argv", ["espnet-dropdim-python", "-m", "espnet2.bin.mt_train", *words])
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr("espnet2.train.reporter.Reporter.matplotlib_plot", lambda *_: None)
    interpreter.main()
    assert "ESPnet's own trainer takes over, because of: grad_noise" in capsys.readouterr().err
    assert Path("exp/1epoch.pth").exists() and not Path("exp/provenance.json").exists()


@pytest.mark.parametrize("option", [{"shuffle_within_batch": True}, {"iterator_type": "chunk"}])
def test_batches_that_we_cannot_share_out_are_left_to_espnet(option):
    parser = TRAINING_TASKS["mt"].get_parser()
    check_options(parse_args(parser, ["--ngpu", "1"], option))
    with pytest.raises(Unsupported, match="on several devices"):
        check_options(parse_args(parser, ["--ngpu", "2"], option))
