"""Features against Kaldi's binaries, and against kaldi-native-fbank's port of them."""

import shutil
import subprocess
from collections import namedtuple

import kaldi_native_fbank as knf
import kaldiio
import numpy as np
import pytest
import soundfile
from helpers import write, write_audio

from espnet_dropdim.data import features
from espnet_dropdim.data.corpora.demo import WORD_BANK
from espnet_dropdim.data.frontend import compute_features
from espnet_dropdim.support.errors import UserError
from espnet_dropdim.support.files import read_table

KALDI_FLAGS = {"mfcc": ["--num-ceps=80", "--use-energy=false"], "fbank": []}


@pytest.fixture(scope="module")
def speech():
    samples = soundfile.read(WORD_BANK / "f2.flac")[0]
    return (samples + np.random.default_rng(0).normal(0, 1e-3, len(samples))).astype("f")


@pytest.mark.parametrize("kind", KALDI_FLAGS)
def test_features_equal_the_port(kind, speech):
    options = knf.MfccOptions() if kind == "mfcc" else knf.FbankOptions()
    options.mel_opts.num_bins, options.frame_opts.dither, options.use_energy = 80, 0, False
    if kind == "mfcc":
        options.num_ceps = 80
    online = (knf.OnlineMfcc if kind == "mfcc" else knf.OnlineFbank)(options)
    online.accept_waveform(16000, speech * 32768)
    expected = [online.get_frame(i) for i in range(online.num_frames_ready)]
    np.testing.assert_allclose(compute_features(speech, kind), expected, atol=5e-3, rtol=0)


@pytest.mark.skipif(not shutil.which("compute-mfcc-feats"), reason="needs Kaldi's binaries on the PATH")
@pytest.mark.parametrize("kind", KALDI_FLAGS)
def test_the_stage_equals_kaldis_binary(kind, cli, tmp_path):
    cli("run", "demo/asr1", "--workdir", tmp_path, "--stop_stage", "features", "--feats_type", kind)
    data = "data/tst-COMMON.en-de"
    subprocess.run(
        ["extract-segments", f"scp:{data}/wav.scp", f"{data}/segments", "ark:clips"], cwd=tmp_path, check=True
    )
    command = [f"compute-{kind}-feats", "--num-mel-bins=80", "--dither=0", *KALDI_FLAGS[kind], "ark:clips", "ark:kaldi"]
    subprocess.run(command, cwd=tmp_path, check=True)
    expected = dict(kaldiio.load_ark(str(tmp_path / "kaldi")))
    ours = read_table(tmp_path / f"dump/{kind}/tst-COMMON.en-de/feats.scp")
    assert len(ours) == len(expected) == 100
    errors = np.concatenate([abs(kaldiio.load_mat(f"{tmp_path}/{ours[key]}") - expected[key]).max(1) for key in ours])
    # Where a narrow filter catches almost nothing, Kaldi's own float32 FFT is over 5e-3 from the exact value.
    assert np.quantile(errors, 0.999) < 5e-3 and errors.max() < 3e-2


def test_only_digital_silence_is_dithered_and_the_dither_repeats(speech):
    samples = np.concatenate([speech[:8000], np.zeros(8000, "f")])
    fbank = compute_features(samples, "fbank", seed="a")
    assert fbank.min() > -10  # without dither, silence lies at -15.9
    np.testing.assert_allclose(fbank[:48], compute_features(speech[:8000], "fbank"), atol=1e-5)
    assert np.array_equal(fbank, compute_features(samples, "fbank", seed="a"))
    assert not np.array_equal(fbank, compute_features(samples, "fbank", seed="b"))


def test_a_clip_of_no_length_has_one_frame():
    assert compute_features(np.zeros(0), "mfcc").shape == (1, 80)


def extract(tmp_path, paths, seconds=1.0, speed=1.0, jobs=1):
    data, out = tmp_path / "data", tmp_path / f"out{speed}-{jobs}"
    write(data / "wav.scp", [f"r{i} {path}" for i, path in enumerate(paths)])
    write(data / "segments", [f"u{i} r{i} 0 {seconds}" for i in range(len(paths))])
    write(data / "utt2speed", [f"u{i} {speed}" for i in range(len(paths))])
    out.mkdir()
    features.write_features(data, "fbank", out, out, jobs)
    return list(kaldiio.load_scp(str(out / "feats.scp")).values()), out


def tone(rate, hertz=1000):
    return 0.3 * np.sin(2 * np.pi * hertz * np.arange(rate) / rate)


def test_rate_channels_and_sample_format_do_not_matter(tmp_path):
    forms = [
        ("a.wav", 16000, 1, "PCM_16"),
        ("b.wav", 16000, 1, "FLOAT"),
        ("c.flac", 44100, 2, "PCM_24"),
        ("d.wav", 8000, 1, "PCM_16"),
    ]
    for name, rate, channels, subtype in forms:
        soundfile.write(tmp_path / name, np.tile(tone(rate)[:, None], channels), rate, subtype)
    (first, *others), _ = extract(tmp_path, [tmp_path / form[0] for form in forms])
    peak = first[50].argmax()
    for other in others:
        np.testing.assert_allclose(other[5:-5, peak - 2 : peak + 3], first[5:-5, peak - 2 : peak + 3], atol=0.02)


def test_speed_perturbation_changes_tempo_and_pitch(tmp_path):
    soundfile.write(tmp_path / "a.wav", tone(16000), 16000)
    (fast,), _ = extract(tmp_path, [tmp_path / "a.wav"], speed=1.25)
    assert len(fast) == 1 + (12800 - 400) // 160
    assert fast[40].argmax() == compute_features(tone(16000, 1250), "fbank")[40].argmax()


def test_cmvn_statistics_are_right_and_jobs_change_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(features, "SECONDS_WORTH_A_PROCESS", 1)
    paths = [write_audio(tmp_path / f"{i}.wav", 200, seed=i) for i in range(3)]
    (matrices, one), (_, two) = (extract(tmp_path, paths, 200, jobs=jobs) for jobs in (1, 2))
    assert len(list(one.glob("*.ark"))) == 2
    assert all(path.read_bytes() == (two / path.name).read_bytes() for path in one.glob("*.ark"))
    stats, frames = np.load(two / "feats_stats.npz"), np.concatenate(matrices).astype("d")
    assert stats["count"] == len(frames)
    np.testing.assert_allclose([stats["sum"], stats["sum_square"]], [frames.sum(0), (frames**2).sum(0)], rtol=1e-6)


def test_too_little_disk_is_refused_before_writing(tmp_path, monkeypatch):
    write(tmp_path / "wav.scp", ["r a.wav"])
    write(tmp_path / "segments", [f"u{i} r 0 360" for i in range(1000)])
    monkeypatch.setattr(shutil, "disk_usage", lambda _: namedtuple("usage", "free")(10**9))
    with pytest.raises(UserError, match=r"100\.0 hours need 11\.75 GB of disk, and 1\.00 GB are free"):
        features.check_disk_space([tmp_path], tmp_path)


def test_an_interrupted_stage_keeps_the_arks_that_it_finished(tmp_path, monkeypatch):
    paths = [write_audio(tmp_path / f"{i}.wav", 300, rate=4000, seed=i) for i in range(3)]
    opened, read_clips = [], features.read_clips

    def read_until_the_third(path, clips):
        opened.append(path)
        if len(opened) == 3:
            raise KeyboardInterrupt
        return read_clips(path, clips)

    monkeypatch.setattr(features, "read_clips", read_until_the_third)
    with pytest.raises(KeyboardInterrupt):
        extract(tmp_path, paths, 300)
    shutil.rmtree(tmp_path / "out1.0-1")  # as the stage does with a folder that is half made
    write_audio(paths[0], 300, rate=4000, seed=9)
    _, resumed = extract(tmp_path, paths, 300)
    assert opened[3:] == [paths[0], paths[2]]
    _, undisturbed = extract(tmp_path, paths, 300, jobs=0)
    for name in ("feats.1.ark", "feats.2.ark", "feats.3.ark", "utt2checksum", "feats_stats.npz"):
        assert (resumed / name).read_bytes() == (undisturbed / name).read_bytes()
    assert not list(tmp_path.glob(".*"))
