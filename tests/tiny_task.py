"""A task that a drop-in trains in a moment."""

import random

import kaldiio
import numpy as np
import torch
import yaml
from helpers import write

LAYERS = {
    "attention_heads": 2,
    "linear_units": 16,
    "num_blocks": 1,
    "dropout_rate": 0.0,
    "positional_dropout_rate": 0.0,
}
NOISE = ["--encoder_conf", "after_residual={type: dropdim_random, rate: 0.2, schedule: linear}"]


def tiny_task(tmp_path):
    """Makes a tiny task in tmp_path, which must be the working folder, and gives the flags that train on it."""
    rng = random.Random(0)
    texts = {f"u{i:02d}": rng.choices("abcd", k=rng.randint(1, 4)) for i in range(24)}
    write(tmp_path / "text", [f"{key} {' '.join(words)}" for key, words in texts.items()])
    write(tmp_path / "shape", [f"{key} {len(words)}" for key, words in texts.items()])
    write(tmp_path / "tokens", ["<blank>", "<unk>", *"abcd", "<sos/eos>"])
    features = {key: np.random.default_rng(i).normal(size=(30, 12)).astype("f") for i, key in enumerate(texts)}
    kaldiio.save_ark("feats.ark", features, scp="feats.scp")
    kaldiio.save_ark("nan.ark", {key: value * np.nan for key, value in features.items()}, scp="nan.scp")

    def make(task, out="exp", *extra, train_on="feats.scp", validate_on="feats.scp"):
        config = {
            **{"encoder": "dropdim_transformer", "encoder_conf": LAYERS | {"output_size": 8}},
            **{"decoder": "dropdim_transformer", "decoder_conf": dict(LAYERS)},
            **{"token_type": "word", "token_list": "tokens", "batch_type": "sorted", "batch_size": 4, "num_workers": 0},
            **{
                "optim": "adam",
                "optim_conf": {"lr": 0.01},
                "scheduler": "warmuplr",
                "scheduler_conf": {"warmup_steps": 3},
            },
            **{"max_epoch": 3, "use_matplotlib": False, "resume": True},
        }
        if task == "mt":
            config["encoder_conf"]["input_layer"] = None
            config["frontend_conf"] = {"embed_dim": 8, "positional_dropout_rate": 0.0}
            config |= {"src_token_type": "word", "src_token_list": "tokens"}
        else:
            config["input_size"] = 12
        (tmp_path / f"{task}.yaml").write_text(yaml.safe_dump(config))
        words = ["--config", f"{task}.yaml", "--output_dir", out]
        for split, scp in (("train", train_on), ("valid", validate_on)):
            for triple in ("text,src_text,text" if task == "mt" else f"{scp},speech,kaldi_ark", "text,text,text"):
                words += [f"--{split}_data_path_and_name_and_type", triple]
            words += [f"--{split}_shape_file", "shape"]
        return [*words, *extra]

    return make


def weights(path):
    return torch.load(path, weights_only=True)


def history(out="exp"):
    return weights(f"{out}/checkpoint.pth")["reporter"]["stats"]


def noisy_flags(flags, task, out, *extra):
    """Two epochs of any of the four tasks, with dropout and a noise. `flags` is what `tiny_task` gave."""
    common = ["--max_epoch", "2", "--best_model_criterion", "valid,loss,min", "--keep_nbest_models", "2", *extra]
    if task != "lm":
        return flags(task, out, *NOISE, "--decoder_conf", "dropout_rate=0.1", *common)
    words = ["--output_dir", out, "--resume", "true", "--use_matplotlib", "false", "--lm", "dropdim_rnn", "--lm_conf"]
    words += ["{embed_dim: 8, hidden_size: 8, hidden_dropout: {type: variational, rate: 0.2}}", "--optim", "adam"]
    words += ["--token_type", "word", "--token_list", "tokens", "--iterator_type", "task"]
    for split in ("train", "valid"):
        words += [f"--{split}_data_path_and_name_and_type", "text,text,text"]
    return [*words, "--batch_size", "4", "--window", "3", *common]
