"""`--launcher slurm`: its settings, and real jobs on the Slurm that .ci/with-slurm starts."""

import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
import time
from collections import Counter
from types import SimpleNamespace

import pytest
import torch
from helpers import TINY, write
from tiny_task import weights

from espnet_dropdim.launch import cluster, sbatch
from espnet_dropdim.launch import slurm as launcher
from espnet_dropdim.study import command as study_command
from espnet_dropdim.support.config import SHARE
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
    assert cluster.Cluster(write(tmp_path / "s.yaml", [f"Time: {text}"])).training.time == minutes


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


@pytest.fixture
def site(tmp_path, monkeypatch):
    """A cluster with a partition of CPUs and one of V100s. Gives the settings of a file with these lines."""
    listing = "cpu|40|190000|infinite|(null)\ngpu*|32+|380000|8:00:00|gpu:v100:4\n"
    monkeypatch.setattr(cluster, "call", lambda *_: listing)
    monkeypatch.setattr(cluster, "describe", cluster.describe.__wrapped__)
    return lambda *lines: cluster.Cluster(write(tmp_path / "s.yaml", lines))


def asked(parameters):
    """As sbatch's flags."""
    return {key: value for key, value in parameters.items() if value} | parameters["additional_parameters"]


def test_training_asks_for_gpus_and_data_for_none(site):
    settings = site("partition: gpu", "account: 0715", "constraint: v100", "data: {partition: cpu, memory: 8 GB}")
    keys = ("partition", "account", "constraint", "gres", "time", "mem", "cpus_per_task")
    flags = [[asked(settings.parameters(*job)).get(key) for key in keys] for job in ((True, 4, 1), (False, 0, 1))]
    assert flags == [["gpu", "0715", "v100", "gpu:4", 480, "65536M", 16], ["cpu", "0715", None, None, 1440, "8192M", 8]]
    assert settings.gpus_for(None) == 1


@pytest.mark.parametrize(
    ("line", "training", "data"),
    [
        ("memory: none", {"mem": None}, {"mem": None}),
        ("sbatch: {mem_per_cpu: 4G}", {"mem": None, "mem-per-cpu": "4G"}, {"mem": None, "mem-per-cpu": "4G"}),
        ("sbatch: {mem-per-gpu: 9G}", {"mem": None, "mem-per-gpu": "9G"}, {"mem": "16384M", "mem-per-gpu": None}),
        ("gpu_type: v100", {"gres": "gpu:v100:1"}, {"gres": None}),
        ("sbatch: {gres: 'gpu:v100:4'}", {"gres": "gpu:v100:4", "cpus_per_task": 16}, {"gres": None}),
        ("sbatch: {gres: 'lscratch:10'}", {"gres": "gpu:1,lscratch:10"}, {"gres": "lscratch:10"}),
        ("sbatch: {gpus-per-node: 'a100:1'}", {"gres": None, "gpus-per-node": "a100:1"}, {"gpus-per-node": None}),
        ("sbatch: {--cpus-per-task: 3, time: 1-0}", {"cpus_per_task": 3, "time": 1440}, {"cpus-per-task": None}),
        ("sbatch: {requeue: false}", {"requeue": None}, {"requeue": None}),
        ("data: {sbatch: {gres: 'gpu:1'}}", {"gres": "gpu:1"}, {"gres": "gpu:1"}),
    ],
)
def test_a_sites_rule_replaces_our_flag(line, training, data, site):
    settings = site(line)
    for job, expected in (((True, settings.gpus_for(None), 1), training), ((False, 0, 1), data)):
        flags = asked(settings.parameters(*job))
        assert {key: flags.get(key) for key in expected} == expected


@pytest.fixture
def stand_in(site, monkeypatch):
    """In Slurm's place, a queue that refuses an eleventh job, and whose oldest job ends at each pause."""
    queue, seen, ended = [], [], set()

    def submit(task, folder, parameters):
        if len(queue) == 10:
            raise sbatch.QueueIsFull("sbatch: error: QOSMaxSubmitJobPerUserLimit")
        seen.append(SimpleNamespace(job=task.job, flags=asked(parameters), beside=len(queue)))
        queue.append(sbatch.Queued(str(len(seen) - 1), "running", parameters["job_name"]))
        return SimpleNamespace(job_id=queue[-1].number)

    monkeypatch.setattr(launcher, "sbatch", submit)
    monkeypatch.setattr(launcher, "read_queue", lambda: list(queue))
    monkeypatch.setattr(launcher, "check_settings", lambda jobs: {})
    monkeypatch.setattr(launcher, "_succeeded", lambda job: job in ended)
    monkeypatch.setattr(launcher.time, "sleep", lambda _: ended.add(seen[int(queue.pop(0).number)].job))
    monkeypatch.setattr(study_command, "_report", lambda *_, **__: None)
    return seen


def test_the_readmes_study_takes_one_gpu_a_run_and_goes_on_as_places_come_free(cli, stand_in, tmp_path, monkeypatch):
    [line] = [line for line in (SHARE / "README.md").read_text().splitlines() if "study table1" in line]
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=10**13))
    assert "10 submitted" in cli(*shlex.split(line, comments=True)[1:])
    assert Counter(each.flags.get("gres") for each in stand_in) == {"gpu:1": 81, None: 3}
    numbers = {each.job: number for number, each in enumerate(stand_in)}
    for number, each in enumerate(stand_in):
        unfinished = [str(numbers[need]) for need in each.job.needs if numbers[need] >= number - each.beside]
        assert all(numbers[need] < number for need in each.job.needs)
        assert not unfinished or each.flags["dependency"] == f"afterok:{':'.join(unfinished)}"


def test_max_jobs_keeps_the_queue_short(cli, stand_in, tmp_path):
    settings = write(tmp_path / "s.yaml", ["max_jobs: 2"])
    cli("study", "demo", "--workdir", tmp_path, "--launcher", "slurm", "--slurm_config", settings)
    assert len(stand_in) > 2 and max(each.beside for each in stand_in) == 1


@pytest.mark.parametrize(
    ("reason", "error"),
    [("QOSMaxSubmitJobPerUserLimit", sbatch.QueueIsFull), ("QOSMaxWallDurationPerJobLimit", sbatch.Refused)],
)
def test_only_a_limit_on_submitted_jobs_is_waited_for(reason, error, tmp_path, monkeypatch):
    policy = "Job violates accounting/QOS policy (job submit limit, user's size and/or time limits)"
    for name in ("sbatch", "srun"):
        write(tmp_path / "bin" / name, ["#!/bin/sh", f'echo "{reason}: {policy}" >&2', "exit 1"]).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    with pytest.raises(sbatch.Refused, match=reason) as refusal:
        sbatch.sbatch(print, tmp_path / "job", {"cpus_per_task": 1})
    assert refusal.type is error and not list((tmp_path / "job").iterdir())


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


BRAKE = """
import os, time, torch

class Brake(torch.nn.Module):
    def forward(self, x):
        time.sleep(0.2 * os.path.exists(__file__ + ".on"))
        return x
"""


@real
def test_a_job_that_is_preempted_and_then_out_of_time_ends_on_the_same_weights(must_c, tmp_path, monkeypatch):
    """A noise of the user's holds the training back, so that it cannot finish before Slurm acts."""
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "brake.py", [BRAKE])
    brake = write(tmp_path / "brake.py.on", [])
    words = ["run", "must_c/mt1", "--corpus", must_c, "--mt_tag", "t", "--stop_stage", "11", "--method", "dropdim_span"]
    words += ["--mt_args", f"{TINY['mt']} --max_epoch 200 --encoder_conf 'block_input={{type: \"brake:Brake\"}}'"]
    settings = write(tmp_path / "slurm.yaml", ["time: 0:05:00", "partition: main"])
    command = [sys.executable, "-m", "espnet_dropdim", *map(str, words), "--workdir"]
    exp = tmp_path / "w/exp/mt_t"

    def starts():
        return len(json.loads((exp / "provenance.json").read_text())["starts"])

    with subprocess.Popen([*command, tmp_path / "w", "--launcher", "slurm", "--slurm_config", settings]) as watcher:
        try:
            until((exp / "checkpoint.pth").exists)
            slurm("srun", "--partition=urgent", "--nodes=2", "true")
            until(lambda: starts() == 2)
            [job] = slurm("squeue", "--noheader", "--states=running", "--format=%i")
            slurm("scancel", "--signal=USR2", job)  # what Slurm sends shortly before the time limit
            until(lambda: starts() == 3)
        finally:
            brake.unlink()
    assert watcher.returncode == 0 and starts() == 3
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


@real
def test_from_inside_an_allocation_at_a_site_with_typed_gpus_and_memory_by_the_cpu(must_c, tmp_path):
    lines = ["partition: gpu", "gpu_type: v100", "sbatch: {mem-per-cpu: 1}", f"setup: env > {tmp_path}/env"]
    settings = write(tmp_path / "slurm.yaml", [*lines, "data: {partition: main}"])
    words = ["run", "must_c/mt1", "--corpus", must_c, "--workdir", tmp_path, "--launcher", "slurm"]
    inside = ["srun", "--cpu-bind=mask_cpu:0x8000", "--job-name=shell", sys.executable, "-m", "espnet_dropdim"]
    with subprocess.Popen([*inside, *words, "--slurm_config", settings], stderr=subprocess.PIPE, text=True) as watcher:
        until(lambda: any(tmp_path.glob("jobs/data_*/*_result.pkl")))
        job, *request = slurm("squeue", "--noheader", "--partition=gpu", "--format=%i %b %C")
        slurm("scancel", job)
        error = watcher.stderr.read()
    assert request[0].endswith("gpu:v100:1") and request[1] == "4"
    assert "cancelled before it began" in error and "the data of" not in error
    environment = (tmp_path / "env").read_text()
    assert "SLURM_CONF=" in environment and "SLURM_CPU_BIND" not in environment


@real
@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM], ids=lambda ending: ending.name)
def test_an_estimate_that_is_stopped_cancels_its_job(ending, tmp_path):
    settings = write(tmp_path / "slurm.yaml", ["memory: none", "sbatch: {hold: true}"])
    command = [sys.executable, "-m", "espnet_dropdim", "study", "table1", "--estimate", "--workdir", tmp_path / "work"]
    command += ["--launcher", "slurm", "--slurm_config", settings, "--ngpu", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as study:
        assert any("waiting for Slurm job" in line for line in study.stdout)
        assert slurm("squeue", "-h", "-n", "estimate")
        study.send_signal(ending)
    assert study.returncode and not slurm("squeue", "-h", "-n", "estimate")
