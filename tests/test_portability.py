"""DropDim in someone else's ESPnet, and our models without us."""

import importlib
import logging
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import soundfile
import soxr
import torch
import yaml
from helpers import write, write_audio
from test_nets import Recorder, build, forward

import espnet_dropdim
from espnet_dropdim.data.text import TextForm
from espnet_dropdim.support import heap
from espnet_dropdim.support.files import read_lines, read_table

PYTHON = str(Path(sys.executable).with_name("espnet-dropdim-python"))
CONFORMER = {"macaron_style": True, "cnn_module_kernel": 3}
BRANCHES = {"cgmlp_linear_units": 8, "use_ffn": True, "macaron_ffn": True}
HYBRIDS = [
    ("conformer", CONFORMER, 4),
    ("conformer", CONFORMER | {"normalize_before": False}, 4),
    ("conformer", {"use_cnn_module": False}, 2),
    ("conformer", {"use_cnn_module": False, "normalize_before": False}, 2),
    ("e_branchformer", BRANCHES, 3),
    ("e_branchformer", {"cgmlp_linear_units": 8}, 1),
]


@pytest.mark.parametrize(("name", "options", "sums"), HYBRIDS, ids=str)
def test_todays_encoders_are_stock_but_for_a_noise_after_each_sum(name, options, sums):
    stock = build("encoder", name, **options)
    ours = build("encoder", f"dropdim_{name}", **options, after_residual={"type": "dropdim_random", "rate": 0.3})
    torch.testing.assert_close(ours.state_dict(), stock.state_dict(), rtol=0, atol=0)
    torch.testing.assert_close(forward("encoder", ours.eval()), forward("encoder", stock.eval()), rtol=0, atol=0)

    layer, blocks = ours.train().encoders[0], []
    layer.after_residual = noise = Recorder()
    layer.dropout.register_forward_hook(lambda _, __, output: blocks.append(output))
    forward("encoder", ours).square().sum().backward()
    assert len(noise.calls) == sums and layer.norm_mha.weight.grad.abs().sum() > 0
    if options.get("normalize_before", True) and sums > 1:  # the last sum is built on the one before, after its noise
        torch.testing.assert_close(noise.calls[-1][0], noise.calls[-2][1] + layer.ff_scale * blocks[-1])


@pytest.fixture(scope="module")
def exported(trained, tmp_path_factory):
    """Each task's model, exported and then moved."""
    from espnet_dropdim.cli.commands import main

    folder = tmp_path_factory.mktemp("models")
    for task in ("asr", "mt", "st"):
        main(["export", str(trained / f"exp/{task}_t"), str(folder / "first")])
        (folder / "first").rename(folder / task)
    return folder


def test_plain_espnet_decodes_an_exported_model_as_its_readme_says(exported, trained, tmp_path):
    """In a process in which importing this package fails."""
    keys = list(read_table(trained / "data/dev.en-de/utt2spk"))[:5]
    features = read_table(trained / "dump/mfcc/dev.en-de/feats.scp")
    (tmp_path / "dump").symlink_to(trained / "dump")
    write(tmp_path / "feats.scp", [f"{key} {tmp_path}/{features[key]}" for key in keys])
    script = ["import importlib, os, sys, types", "sys.modules['espnet_dropdim'] = None"]
    script.append("sys.modules['g2p_en'] = types.ModuleType('g2p_en')")  # ESPnet 202511 would download data for it
    for task in ("asr", "mt", "st"):
        readme = (exported / task / "README.md").read_text()
        if task == "mt":
            exec(re.search(r"(?s)```python\n(.*?)```", readme)[1], rules := {})
            raw = read_table(trained / "data/dev.en-de/text.raw.en")
            write(tmp_path / "text", [f"{key} {rules['prepare'](raw[key])}" for key in keys])
            odd = "“Don't,” he said — it's £3.50!"
            assert rules["prepare"](odd) == TextForm("en", "lc.rm").prepare(odd)
        _, _, module, *flags = re.search(r"(?s)```bash\n(python.*?)```", readme)[1].replace("\\", "").split()
        flags = [flag.replace("/path/to/out", f"/path/to/{task}").replace("/path/to", str(tmp_path)) for flag in flags]
        script += [f"os.chdir({str(exported / task)!r})", f"importlib.import_module({module!r}).main({flags!r})"]
        assert str(trained.parent) not in (exported / task / "config.yaml").read_text()
    subprocess.run([sys.executable, "-c", "\n".join(script)], check=True, capture_output=True)
    for task in ("asr", "mt", "st"):
        ours = read_table(next(trained.glob(f"exp/{task}_t/decode*/dev.en-de/1best_recog/text")))
        capped = read_lines(next(trained.glob(f"exp/{task}_t/decode*/dev.en-de/capped")))
        theirs = read_table(tmp_path / task / "1best_recog/text")
        assert (
            [theirs[key] for key in keys if key not in capped] == [ours[key] for key in keys if key not in capped] != []
        )


def test_infer_translates_raw_text_as_the_recipe_did(exported, trained, cli, tmp_path):
    raw = list(read_table(trained / "data/dev.en-de/text.raw.en").values())[:4]
    expected = read_lines(next(trained.glob("exp/mt_t/decode*/score/dev.en-de.hyp.detok")))[:4]
    (tmp_path / "in.txt").write_bytes("\r\n".join([f"\ufeff{raw[0]}", "", *raw[1:]]).encode())
    for folder in (exported / "mt", trained / "exp/mt_t"):
        assert cli("infer", folder, tmp_path / "in.txt").split("\n") == [expected[0], "", *expected[1:], ""]
    assert espnet_dropdim.Pipeline(exported / "mt", beam_size=2)(raw) == expected


@pytest.mark.parametrize(("task", "kind"), [("asr", "hyp"), ("st", "hyp.detok")])
def test_infer_reads_audio_as_the_recipe_did(task, kind, exported, trained, cli, tmp_path):
    data, clips = trained / "data/dev.en-de", []
    for key, segment in list(read_table(data / "segments").items())[:3]:
        talk, start, end = segment.split()
        samples, rate = soundfile.read(trained / read_table(data / "wav.scp")[talk], dtype="int16")
        clips.append(tmp_path / f"{key}.flac")
        soundfile.write(clips[-1], samples[round(float(start) * rate) : round(float(end) * rate)], rate)
    expected = read_lines(next(trained.glob(f"exp/{task}_t/decode*/score/dev.en-de.{kind}")))[:3]
    assert cli("infer", exported / task, *clips).splitlines() == [line.strip() for line in expected]
    assert "none.wav is missing" in cli("infer", exported / task, tmp_path / "none.wav", fails=True)


def test_export_overwrites_nothing(trained, cli, tmp_path):
    cli("export", trained / "exp/mt_t", tmp_path / "out")
    assert "is left alone" in cli("export", trained / "exp/mt_t", tmp_path / "out", fails=True)
    assert "typo does not exist" in cli("export", trained / "exp/typo", tmp_path / "other", fails=True)


def test_a_pipeline_leaves_its_host_program_alone(exported, monkeypatch):
    monkeypatch.delenv("ONEDNN_PRIMITIVE_CACHE_CAPACITY", raising=False)
    monkeypatch.setattr(heap, "ctypes", None)  # the allocator is reached through it
    before = dict(os.environ), torch.get_rng_state().tolist(), torch.get_num_threads(), logging.root.handlers[:]
    assert espnet_dropdim.Pipeline(exported / "mt", ngpu=0)(["The cat sees two hats."])[0]
    assert before == (dict(os.environ), torch.get_rng_state().tolist(), torch.get_num_threads(), logging.root.handlers)


def test_stage_14_exports_a_model_with_learnt_rates(tiny_run, must_c, tmp_path):
    learnt = "--encoder_conf 'after_residual={type: concrete}'"
    tiny_run("must_c/mt1", "--corpus", must_c, "--mt_tag", "t", "--mt_args", learnt, "--stop_stage", "pack")
    trained, packed = (
        set(torch.load(tmp_path / "work/exp/mt_t" / f)) for f in ("valid.acc.ave.pth", "export/model.pth")
    )
    assert trained - packed == {"encoder.encoders.0.after_residual.rate_logit"}


@pytest.mark.parametrize(("task", "name"), [("asr", "Speech2Text"), ("st", "Speech2Text"), ("mt", "Text2Text")])
def test_espnets_python_classes_load_our_models(task, name, trained, monkeypatch):
    import kaldiio

    monkeypatch.chdir(trained)
    decoder = getattr(importlib.import_module(f"espnet2.bin.{task}_inference"), name)
    decoder = decoder(f"exp/{task}_t/config.yaml", f"exp/{task}_t/valid.acc.ave.pth", beam_size=2, ctc_weight=0.0)
    features = next(iter(kaldiio.load_scp("dump/mfcc/dev.en-de/feats.scp").values()))
    assert decoder(torch.tensor([5, 9, 12, 7]) if task == "mt" else features.copy())[0][0]


def test_the_calls_of_asr_sh_work_under_our_interpreter(cli, tmp_path, monkeypatch):
    """Raw audio, ESPnet's front end, SpecAugment, joint CTC and a Conformer, through stages 5 and 10 to 12."""
    monkeypatch.chdir(tmp_path)
    write(Path("wav.scp"), [f"u{n} {write_audio(Path(f'{n}.wav'), 0.5 + n / 20, seed=n)}" for n in range(6)])
    write(Path("text"), [f"u{n} {'ab'[n % 2]} c" for n in range(6)])
    write(Path("run.pl"), ["#!/bin/sh", "shift 4; log=$1; shift", 'exec "$@" >"$log" 2>&1']).chmod(0o755)
    small = {
        "attention_heads": 2,
        "linear_units": 8,
        "num_blocks": 1,
        "after_residual": {"type": "dropdim_span", "max_span": 3},
    }
    config = {
        "encoder": "dropdim_conformer",
        "encoder_conf": small | {"output_size": 8},
        "max_epoch": 2,
        "use_amp": True,
    }
    config |= {"decoder": "dropdim_transformer", "decoder_conf": small, "model_conf": {"ctc_weight": 0.3}}
    config |= {"specaug": "specaug", "specaug_conf": {"time_mask_width_range": [0, 5]}, "use_matplotlib": False}
    Path("train.yaml").write_text(yaml.safe_dump(config))

    def python(line):
        done = subprocess.run([PYTHON, *line.replace("CMD", "./run.pl\t--name\tjob").split(" ")], capture_output=True)
        assert done.returncode == 0, done.stderr.decode()[-3000:]

    python("-m espnet2.bin.tokenize_text --token_type char --input text --output tokens --field 2- --write_vocabulary "
           "true --add_symbol <blank>:0 --add_symbol <unk>:1 --add_symbol <sos/eos>:-1")  # fmt: skip
    train = "-m espnet2.bin.asr_train --use_preprocessor true --bpemodel none --token_type char --token_list tokens"
    train += " --non_linguistic_symbols none --cleaner none --g2p none --config train.yaml --frontend_conf fs=16k"
    for split in ("train", "valid"):
        train += f" --{split}_data_path_and_name_and_type wav.scp,speech,sound"
        train += f" --{split}_data_path_and_name_and_type text,text,text"
    python(f"{train} --collect_stats true --train_shape_file wav.scp --valid_shape_file wav.scp --output_dir stats.1")
    python("-m espnet2.bin.aggregate_stats_dirs --input_dir stats.1 --output_dir stats")
    train += " --train_shape_file stats/train/speech_shape --valid_shape_file stats/valid/speech_shape --resume true"
    train += " --fold_length 80000 --normalize=global_mvn --normalize_conf stats_file=stats/train/feats_stats.npz"
    launch = "-m espnet2.bin.launch --cmd CMD --log log --ngpu 0 --num_nodes 1 --multiprocessing_distributed true --"
    python(
        f"{launch} {PYTHON} {train} --init_param --ignore_init_mismatch false --output_dir exp/asr --dist_world_size 2"
    )
    assert "(2 ranks)" in Path("log").read_text() and Path("exp/asr/provenance.json").exists()
    search = (
        "--beam_size 3 --penalty 9 --maxlenratio -4 --maxlen_margin 0 --ctc_weight 0.3"  # so that it says something
    )
    python("-m espnet2.bin.asr_inference --batch_size 1 --ngpu 0 --data_path_and_name_and_type wav.scp,speech,sound "
           "--key_file wav.scp --asr_train_config exp/asr/config.yaml --asr_model_file exp/asr/valid.acc.ave.pth "
           f"--output_dir out {search}")  # fmt: skip
    assert len(read_table(Path("out/1best_recog/text"))) == 6

    cli("export", "exp/asr", "model")
    samples = soundfile.read("5.wav")[0]
    soundfile.write("new.wav", soxr.resample(samples, 16000, 44100)[:, None].repeat(2, 1), 44100)
    expected = read_table(Path("out/1best_recog/text"))["u5"].replace("<sos/eos>", "")
    same, resampled = cli("infer", "model", "5.wav", "new.wav", "--inference_args", search).splitlines()
    assert same.strip() == expected.strip() != "" and set(resampled) & set("abc")
