"""Work folders in which commit 52a5b00 stored audio or text that it had read wrongly. Its own code writes them here."""

import json
import os
import shutil
import subprocess
import sys

import pytest
from helpers import snapshot, write, write_audio

from espnet_dropdim.support.files import read_table

FAULTS = {
    "ogg": "segments of talk.ogg may not start",
    "piped": "a ends at 0.00 s, and should end at 2.00 s",
    "times": "neither has an end",
    "stock": "has 'Ja' as its transcript",
}
WRITER = "import json, sys\nfrom espnet_dropdim.cli import main\nfor words in json.loads(sys.argv[1]): main(words)"


def command(name):
    return ["run", "custom/asr1", "--corpus", name, "--workdir", f"{name}-work", "--stop_stage", "3"]


@pytest.fixture(scope="module")
def stored(old_release, tmp_path_factory):
    folder = tmp_path_factory.mktemp("misread")
    for name in ("ogg/talk.ogg", "right/talk.flac", "times/talk.wav", "stock/talk.wav", "piped/talk.wav"):
        path = write_audio(folder / name, 2)
    data = bytearray(path.read_bytes())
    data[4:8] = data[40:44] = bytes(4)  # the sizes of a WAV that was written to a pipe
    path.write_bytes(data)
    for name in ("train", "dev"):
        for corpus, talk in {"ogg": "talk.ogg", "right": "talk.flac"}.items():
            rows = [f"b,{talk},0,0.9,Yes,zoe", f"a,{talk},1,1.9,No,zoe", f"c,{talk},1,,No,al"]
            write(folder / corpus / f"{name}.csv", ["id,audio,start,end,transcript,speaker", *rows])
        write(folder / f"piped/{name}.csv", ["id,audio,transcript", "a,talk.wav,Yes", "b,../times/talk.wav,No"])
        write(folder / f"times/{name}.csv", ["id,audio,t0,t1,transcript", "a,talk.wav,0,1,Yes", "b,talk.wav,1,2,No"])
        for file, line in {
            "wav.scp": "a talk.wav",
            "text": "a Ja",
            "text.tc.de": "a Ja",
            "text.lc.rm.en": "a yes",
        }.items():
            write(folder / "stock" / name / file, [line])
    commands = json.dumps([command(name) for name in [*FAULTS, "right"]])
    environment = os.environ | {"PYTHONPATH": str(old_release)}
    subprocess.run([sys.executable, "-c", WRITER, commands], cwd=folder, env=environment, check=True)
    return folder


@pytest.fixture
def old(stored, monkeypatch):
    monkeypatch.chdir(stored)
    return stored


def test_what_was_read_rightly_stays_and_comes_out_the_same_again(old, cli):
    work = old / "right-work"
    before = snapshot(work, "dump/*/*/feats*") | snapshot(work, "data/*/segments") | snapshot(work, "data/*/text.*")
    assert cli(*command("right"), "--src_case", "lc.rm").count("up to date") == 2
    shutil.rmtree(work / "data/local"), shutil.rmtree(work / "dump")
    cli(*command("right"))
    assert before.items() <= snapshot(work).items()


@pytest.mark.parametrize("name", FAULTS)
def test_no_new_training_uses_it(name, old, cli, tiny_run):
    work, words = old / f"{name}-work", [*command(name)[1:-2], "--src_case", "lc.rm"]
    experiment = write(work / "exp/asr_earlier/checkpoint.pth", [])
    assert cli("run", *words, "--stop_stage", 3).count("up to date") == 2
    assert FAULTS[name] in tiny_run(*words, fails=True)
    experiment.unlink()
    if name == "times":
        assert FAULTS[name] in cli(*command(name), fails=True)
        return
    assert ("stage 3 (features)\n" if name == "ogg" else "stage 1 (data)\n") in cli(*command(name))
    assert read_table(work / "data/train/text.raw.en")["a"].lower() in ("yes", "no")
    assert min(map(int, read_table(work / "dump/fbank/train/utt2num_frames").values())) >= 88
