"""`--launcher slurm`: its settings, and real jobs on the Slurm that .ci/with-slurm starts."""

import json
import os
import signal
import subprocess
import sys
import time

import pytest
import torch
from helpers import TINY, write
from tiny_task import weights

from espnet_dropdim.launch import cluster
from espnet_dropdim.support.errors import UserError

real = pytest.mark.skipif(
    not os.environ.get("DROPDIM_TEST_SLURM"), reason="needs a Slurm to test on: .ci/with-slurm ./run.sh test"
)
SHORT = ["--inference_args", "--beam_size 2 --maxlenratio -3 --maxlen_margin 0"]


@pytest.mark.parametrize(
    ("text", "minutes"),
    [("12:00:00", 720), ("2-6", 3240), ("1-00:30:00", 1470), (90, 90), ("1.5h", 90), ("2 days", 2880)],
)
def test_a_time_is_read_as_slurm_or_a_person_writes_it(text, minutes, tmp_path):
    assert cluster.Cluster(write(tmp_path / "s.yaml", [f"Time: {text}"])).settings["time"] == minutes


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("partiton: x", "did you mean 'partition'"),
        ("memory: 32", "with its unit"),
        ("time: 12:00", "hours:minutes:sec"),
    ],
)
def test_unclear_settings_are_refused(line, message, tmp_path):
    with pytest.raises(UserError, match=message):
        cluster.Cluster(write(tmp_path / "s.yaml", [line]))


def test_training_asks_for_gpus_and_data_for_none(tmp_path, monkeypatch):
    listing = "cpu*|40|190000|infinite|(null)\ngpu|32+|380000|8:00:00|gpu:v100:4\n"
    monkeypatch.setattr(cluster, "call", lambda *_: listing)
    monkeypatch.setattr(cluster, "describe", cluster.describe.__wrapped__)
    lines = ["partition: gpu", "account: 0715", "constraint: v100", "data: {partition: cpu, memory: 8 GB}"]
    settings = cluster.Cluster(write(tmp_path / "s.yaml", lines))
    keys = ("partition", "account", "constraint", "gres", "time", "mem", "cpus_per_task")
    asked = [[settings.parameters(*job)[key] for key in keys] for job in ((True, 4, 1), (False, 0, 1))]
    assert asked == [["gpu", "0715", "v100", "gpu:4", 480, "65536M", 16], ["cpu", "0715", None, None, 1440, "8192M", 8]]
    assert settings.default_gpus() == 1


def slurm(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()


def until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.2)


@real
def test_st_outlives_its_terminal_and_nothing_is_submitted_twice(cli, must_c, tmp_path):
    words = ["run", "must_c/st1", "--corpus", must_c, "--workdir", tmp_path / "my work", "--launcher", "slurm"]
    words += ["--st_args", TINY["st"], "--asr_args", TINY["asr"], *SHORT]
    with subprocess.Popen(
        [sys.executable, "-um", "espnet_dropdim", *words], stdout=subprocess.PIPE, text=True
    ) as first:
        assert "3 submitted" in first.stdout.readline()
        first.send_signal(signal.SIGHUP)
    again = cli(*words)
    assert "0 submitted" in again and "BLEU" in again and "0 submitted, 0 already queued" in cli(*words)
    assert len(list(tmp_path.glob("my work/jobs/*/*_submission.sh"))) == 3


@real
def test_a_job_that_is_preempted_and_then_out_of_time_ends_on_the_same_weights(cli, must_c, tmp_path):
    words = ["run", "must_c/mt1", "--corpus", must_c, "--mt_tag", "t", "--stop_stage", "11", "--method", "dropdim_span"]
    words += ["--mt_args", f"{TINY['mt']} --max_epoch 200"]
    settings = write(tmp_path / "slurm.yaml", ["time: 0:05:00", "partition: main"])
    command = [sys.executable, "-m", "espnet_dropdim", *map(str, words), "--workdir"]
    exp, starts = tmp_path / "w/exp/mt_t", tmp_path / "w/exp/mt_t/provenance.json"
    with subprocess.Popen([*command, tmp_path / "w", "--launcher", "slurm", "--slurm_config", settings]) as watcher:
        until((exp / "checkpoint.pth").exists)
        [job] = slurm("squeue", "--noheader", "--states=running", "--format=%i")
        slurm("scancel", "--signal=STOP", job)  # so that it cannot finish before Slurm acts
        slurm("srun", "--partition=urgent", "--nodes=2", "true")
        until(lambda: len(json.loads(starts.read_text())["starts"]) == 2)
        slurm("scancel", "--signal=USR2", job)  # what Slurm sends shortly before the time limit
    assert watcher.returncode == 0 and len(json.loads(starts.read_text())["starts"]) == 3
    subprocess.run([*command, tmp_path / "calm"], check=True, env=os.environ | {"OMP_NUM_THREADS": "1"})
    calm = weights(tmp_path / "calm/exp/mt_t/valid.acc.ave.pth")
    torch.testing.assert_close(weights(exp / "valid.acc.ave.pth"), calm, rtol=0, atol=0)


@real
def test_two_nodes_train_together(cli, must_c, tmp_path):
    words = ["--corpus", must_c, "--workdir", tmp_path, "--launcher", "slurm", "--num_nodes", 2, "--mt_tag", "t"]
    assert "BLEU" in cli("run", "must_c/mt1", *words, "--mt_args", TINY["mt"], *SHORT)
    assert json.loads((tmp_path / "exp/mt_t/provenance.json").read_text())["starts"][0]["hardware"]["ranks"] == 2


@real
def test_a_failed_job_shows_the_end_of_its_log(cli, must_c, tmp_path):
    (must_c / "data/dev/txt/dev.de").write_text("too short\n")
    error = cli("run", "must_c/mt1", "--corpus", must_c, "--workdir", tmp_path, "--launcher", "slurm", fails=True)
    assert "The end of" in error and "    stage 1 (data)" in error and "line counts differ" in error
    assert "it needs the data of must_c/mt1, which failed" in error and not slurm("squeue", "--noheader")
