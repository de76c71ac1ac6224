"""Audio files against libsndfile's reading of them, and against the samples that they were made from."""

import shutil
import subprocess
from types import SimpleNamespace

import av
import kaldiio
import numpy as np
import pytest
import soundfile
from helpers import encode, write, write_audio
from hypothesis import given
from hypothesis import strategies as st

from espnet_dropdim.data.audio import Clip, check_clip, measure, read_clip, read_clips
from espnet_dropdim.data.frontend import compute_features
from espnet_dropdim.support.errors import UserError
from espnet_dropdim.support.files import read_table


def sweep(seconds, rate=16000):
    """A rising tone, so that no stretch of it is like another."""
    time = np.arange(round(seconds * rate)) / rate
    return 0.3 * np.sin(2 * np.pi * (200 + 1000 * time / seconds) * time)


@pytest.fixture
def features_of(cli, tmp_path):
    """Stages 1 to 3 on manifest rows of `id,audio,start,end`, or on the Kaldi folder `set`."""

    def run(rows=None, fails=False):
        corpus = tmp_path / "set"
        if rows:
            corpus = tmp_path
            for name in ("train", "dev"):
                write(tmp_path / f"{name}.csv", ["id,audio,start,end,transcript", *(f"{row},word" for row in rows)])
        work = tmp_path / "work"
        output = cli("run", "custom/asr1", "--corpus", corpus, "--workdir", work, "--stop_stage", 3, fails=fails)
        if fails:
            return output
        tables = [read_table(path) for path in work.glob("dump/fbank/*/feats.scp")]
        return {key: kaldiio.load_mat(str(work / entry)) for table in tables for key, entry in table.items()}

    return run


@pytest.mark.parametrize("channels", [1, 2, 6, 9])
@pytest.mark.parametrize(
    "kind",
    [
        *(f"WAV {subtype}" for subtype in ("PCM_U8", "PCM_16", "PCM_24", "PCM_32", "FLOAT", "DOUBLE", "ULAW", "ALAW")),
        *("FLAC PCM_S8", "FLAC PCM_16", "FLAC PCM_24", "AIFF PCM_16", "NIST PCM_16"),
    ],
)
def test_lossless_audio_is_libsndfiles_bit_for_bit(kind, channels, tmp_path):
    format, subtype = kind.split()
    channels = min(channels, 8) if format == "FLAC" else channels
    path = write_audio(tmp_path / "audio", 1.2345, 22050, channels, format=format, subtype=subtype)
    expected = soundfile.read(path, dtype="float32", always_2d=True)[0].mean(1)
    assert measure(path) == (len(expected) / 22050, 22050, channels)
    assert np.array_equal(read_clip(path, 22050), expected)


@pytest.fixture(scope="module")
def talk(tmp_path_factory):
    path = tmp_path_factory.mktemp("talk") / "talk.ogg"
    soundfile.write(path, sweep(16), 16000)
    return path, soundfile.read(path, dtype="float32")[0]


@given(st.lists(st.tuples(st.integers(0, 256_000), st.integers(0, 256_000)).map(sorted), min_size=1, max_size=6))
def test_any_segments_of_an_ogg_talk_are_slices_of_the_whole(talk, spans):
    path, whole = talk
    found = dict(read_clips(path, [Clip(str(n), first / 16000, last / 16000) for n, (first, last) in enumerate(spans)]))
    for number, (first, last) in enumerate(spans):
        np.testing.assert_allclose(found[str(number)], whole[first:last], atol=1e-5)


def test_segments_of_an_ogg_talk_get_the_features_of_the_whole(talk, features_of):
    path, _ = talk
    found, whole = features_of([f"u{i},{path},{2 * i},{2 * i + 1.8}" for i in range(8)]), read_clip(path)
    for i in range(8):
        assert np.array_equal(found[f"u{i}"], compute_features(whole[32000 * i :][:28800], "fbank"))


@pytest.mark.parametrize(("name", "codec"), [("a.mp3", "libmp3lame"), ("a.webm", "libopus"), ("a.m4a", "aac")])
def test_a_segment_of_a_lossy_file_starts_on_time(name, codec, tmp_path):
    path = encode(tmp_path / name, sweep(6, 48000), 48000, codec)
    [(_, samples)] = read_clips(path, [Clip("a", 4, 5)])
    assert np.corrcoef(samples, sweep(6)[64000:80000])[0, 1] > 0.98
    assert check_clip(path) == pytest.approx(6, abs=0.03)


def test_the_sound_of_a_video_keeps_the_videos_clock(tmp_path):
    with av.open(str(tmp_path / "a.mkv"), "w") as container:
        video = container.add_stream("mpeg4", rate=1, width=16, height=16)
        sound = container.add_stream("pcm_s16le", rate=16000, layout="mono")
        for _ in range(5):
            container.mux(video.encode(av.VideoFrame(16, 16, "yuv420p")))
        frame = av.AudioFrame.from_ndarray(sweep(2).astype("f")[None], format="flt", layout="mono")
        frame.sample_rate, frame.pts = 16000, 16000
        container.mux([*sound.encode(frame), *sound.encode(None), *video.encode(None)])
    np.testing.assert_allclose(read_clip(tmp_path / "a.mkv"), np.pad(sweep(2), (16000, 0)), atol=1e-4)


def write_piped(path, samples, codec):
    """The encoder cannot go back to fill in a length."""
    with path.open("wb") as file, av.open(SimpleNamespace(write=file.write), "w", format=path.suffix[1:]) as container:
        stream = container.add_stream(codec, rate=16000, layout="mono")
        frame = av.AudioFrame.from_ndarray(samples.astype("f")[None], format="flt", layout="mono")
        frame.sample_rate, frame.pts = 16000, 0
        container.mux([*stream.encode(frame), *stream.encode(None)])


def test_files_that_were_written_to_a_pipe_are_read_whole(features_of, tmp_path):
    write_piped(tmp_path / "ffmpeg.wav", sweep(2), "pcm_s16le")
    write_piped(tmp_path / "a.flac", sweep(2), "flac")
    for name, size in {"zero.wav": 0, "sox.wav": 0x7FFFF000}.items():
        data = bytearray(write_audio(tmp_path / name, 2).read_bytes())
        data[4:8] = data[40:44] = size.to_bytes(4, "little")
        (tmp_path / name).write_bytes(data)
    found = features_of([f"{name},{name},," for name in ("ffmpeg.wav", "a.flac", "zero.wav", "sox.wav")])
    assert [len(matrix) for matrix in found.values()] == [198] * 4


@pytest.mark.parametrize("loud_first", [True, False])
def test_an_mp3_without_a_length_tag_is_read_whole(loud_first, features_of, tmp_path):
    """Its bit rate varies, so a length that is estimated from its start is far too short, or far too long."""
    parts = [np.random.default_rng(0).uniform(-0.5, 0.5, 44100), 0.001 * sweep(5, 44100)]
    soundfile.write(tmp_path / "tagged.mp3", np.concatenate(parts if loud_first else parts[::-1]), 44100)
    with av.open(str(tmp_path / "tagged.mp3")) as tagged:
        (tmp_path / "a.mp3").write_bytes(b"".join(bytes(packet) for packet in tagged.demux()))
    assert len(features_of(["a,a.mp3,,"])["a"]) == pytest.approx(600, abs=5)


def test_joined_mp3_files_and_a_title_in_latin_1(tmp_path):
    data = encode(tmp_path / "a.mp3", sweep(2), 16000, "libmp3lame").read_bytes()
    (tmp_path / "a.mp3").write_bytes(2 * data + b"TAGCaf\xe9".ljust(128, b"\0"))
    assert len(read_clip(tmp_path / "a.mp3")) / 16000 == pytest.approx(4, abs=0.3)


@pytest.mark.parametrize(
    ("name", "codec"), [("a.webm", "libopus"), ("a.mp4", "aac"), ("a.aac", "aac"), ("a.opus", "libopus")]
)
def test_a_file_that_was_cut_short_is_reported(name, codec, tmp_path):
    options = {"movflags": "faststart"} if name == "a.mp4" else {}
    path = encode(tmp_path / name, sweep(5, 48000), 48000, codec, **options)
    assert check_clip(path) > 4.9
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(UserError, match=f"{name} is shorter than its header says"):
        check_clip(path)


def test_a_damaged_flac_is_reported(tmp_path):
    data = bytearray(write_audio(tmp_path / "a.flac", 5, rate=48000).read_bytes())
    data[50_000:50_020] = bytes(20)
    (tmp_path / "a.flac").write_bytes(data)
    with pytest.raises(UserError, match=r"a\.flac (is damaged|cannot be read)"):
        read_clip(tmp_path / "a.flac")


def test_channels_in_opposite_phase_keep_their_sound(tmp_path):
    soundfile.write(tmp_path / "a.wav", np.stack([sweep(1), -sweep(1)], 1), 16000)
    np.testing.assert_allclose(abs(read_clip(tmp_path / "a.wav")), abs(sweep(1)), atol=1e-4)


def test_infer_names_each_file_that_holds_no_usable_sound(cli, trained, tmp_path):
    soundfile.write(tmp_path / "loud.wav", 32768 * sweep(1), 16000, "FLOAT")
    soundfile.write(tmp_path / "nan.wav", np.nan * sweep(1), 16000, "FLOAT")
    write_audio(tmp_path / "header.wav", 0)
    write(tmp_path / "nothing.mp3", [])
    write(tmp_path / "words.wav", ["not audio"])
    error = cli("infer", trained / "exp/asr_t", *sorted(tmp_path.iterdir()), fails=True)
    for expected in [
        "loud.wav has float samples as large as 9830",
        "nan.wav has samples that are not finite",
        "header.wav is empty",
        "nothing.mp3 is empty",
        "words.wav cannot be read as audio",
    ]:
        assert expected in error


@pytest.fixture
def call(tmp_path):
    """A Kaldi folder over a recording with a speaker on each channel."""
    folder = tmp_path / "set"
    write(folder / "wav.scp", [f"call {write_audio(tmp_path / 'call.wav', 3, channels=2)}"])
    write(folder / "segments", ["a call 0.5 -1.00 0", "b call 1 2 1", "c call 0 -1 1"])
    write(folder / "text", ["a one", "b two", "c three"])
    return folder


def test_kaldi_segments_with_a_channel_or_an_open_end(call, features_of, tmp_path):
    samples, found = soundfile.read(tmp_path / "call.wav")[0], features_of()
    for key, expected in {"a": samples[8000:, 0], "b": samples[16000:32000, 1], "c": samples[:, 1]}.items():
        assert np.array_equal(found[key], compute_features(expected, "fbank"))
    write(call / "segments", ["a call 0 1 2", "b call 1 2 B", "c call 0 -2"])
    error = features_of(fails=True)
    assert all(text in error for text in [":1: there is no channel 2", ":2: the channel must", ":3: end must be"])


@pytest.mark.skipif(not shutil.which("extract-segments"), reason="needs Kaldi's binaries on the PATH")
def test_those_segments_are_kaldis(call, features_of):
    subprocess.run(["extract-segments", "scp:wav.scp", "segments", "ark:../clips"], cwd=call, check=True)
    command = ["compute-fbank-feats", "--num-mel-bins=80", "--dither=0", "ark:../clips", "ark:../kaldi"]
    subprocess.run(command, cwd=call, check=True)
    expected = dict(kaldiio.load_ark(str(call.parent / "kaldi")))
    for key, matrix in features_of().items():
        np.testing.assert_allclose(matrix, expected[key], atol=1e-2)
