"""Corpora in the forms that their makers and other toolkits give them."""

import json
import os
import shutil
import subprocess

import pytest
from helpers import sentence, snapshot, write, write_audio, write_must_c

from espnet_dropdim.data.corpora.one_set import read_set
from espnet_dropdim.support.errors import UserError
from espnet_dropdim.support.files import read_lines, read_table


@pytest.fixture
def corpus(tmp_path):
    return tmp_path / "corpus"


@pytest.fixture
def prepare(cli, corpus, tmp_path):
    def run(recipe="custom/st1", *words, fails=False):
        work = ["--workdir", tmp_path / "work", "--stop_stage", 1]
        return cli("run", recipe, "--corpus", corpus, *work, *words, fails=fails)

    return run


@pytest.fixture
def table(tmp_path):
    return lambda name: read_table(tmp_path / "work/data" / name)


def tsv(path, *rows):
    return write(path, ["\t".join(map(str, row)) for row in rows])


def speech(path):
    return read_set(path, "en", "de", speech=True, translates=True)


@pytest.mark.parametrize(
    ("header", "first", "second"),
    [
        ("start,duration_s", "0.5,1", "2,1.5"),
        ("Start (s),Duration (s)", "0.5,1", "2,1.5"),
        ("start,length", "0.5,1", "2,1.5"),
        ("offset,duration", "0.5,1", "2,1.5"),
        ("tmin,tmax", "0.5,1.5", "2,3.5"),
        ("onset,offset", "0.5,1.5", "2,3.5"),
        ("startTime,endTime", "0.5,1.5", "2,3.5"),
        ("Begin Time - ms,End Time - ms", "500,1500", "2000,3500"),
    ],
)
def test_times_under_other_names(header, first, second, corpus):
    write_audio(corpus / "talk.wav", 5)
    manifest = write(corpus / "m.csv", [f"audio,{header},text", f"talk.wav,{first},a", f"talk.wav,{second},b"])
    assert [(u.start, u.end) for u in speech(manifest)] == [(0.5, 1.5), (2, 3.5)]


@pytest.mark.parametrize(
    ("header", "message"),
    [
        ("a,b", "neither has an end"),
        ("start,b", "neither has an end"),
        ("a,duration", "neither has an end"),
        ("start,end_frame", "not 'end_frame'"),
        ("start_ms,duration", "only one of 'start_ms' and 'duration' names its unit"),
    ],
)
def test_rows_that_share_a_file_need_times(header, message, corpus):
    write_audio(corpus / "talk.wav", 5)
    with pytest.raises(UserError, match=message):
        speech(write(corpus / "m.csv", [f"audio,{header},text", "talk.wav,0,1,a", "talk.wav,2,3,b"]))


def test_a_clip_may_have_two_translations(corpus):
    write_audio(corpus / "a.wav")
    assert len(speech(write(corpus / "m.csv", ["audio,en,de", "a.wav,Hi,Hallo", "a.wav,Hi,Servus"]))) == 2


def write_clips(folder, count, suffix=".wav"):
    return [write_audio(folder / f"clip_{i}{suffix}", 0.5, seed=i).name for i in range(count)]


def test_every_data_file_is_used_or_listed(prepare, corpus, table):
    clips = write_clips(corpus / "clips", 6)
    for name, own in {"train.tsv": clips[:3], "validate.txt": clips[3:5], "test.txt": clips[5:]}.items():
        tsv(corpus / name, ["audio", "transcript"], *([f"clips\\{clip}", "word"] for clip in own))
    for name in ("heldout.txt", "train.xlsx", "my_test.tsv", "README.md"):
        write(corpus / name, ["other things"])
    assert "not used: heldout.txt, my_test.tsv, train.xlsx\n" in prepare("custom/asr1")
    assert [list(table(f"{name}/segments")) for name in ("dev", "test")] == [["clip_3", "clip_4"], ["clip_5"]]


def test_a_language_models_unused_text_is_listed(prepare, corpus):
    for name in ("train.txt", "dev2010.txt"):
        write(corpus / name, map(sentence, range(30)))
    assert "not used: dev2010.txt" in prepare("custom/lm1")


def write_common_voice(folder):
    """Version 4's columns. Returns the clips."""
    clips = write_clips(folder / "clips", 8, ".mp3")
    header = ["client_id", "path", "sentence", "up_votes", "down_votes", "age", "gender", "accent"]
    rows = [[str(9 - i % 2) * 128, clip, f'"No. {i}," she said.', 2, 0, "", "", ""] for i, clip in enumerate(clips)]
    for name, own in {"validated": rows, "train": rows[:3], "dev": rows[4:6], "test": rows[6:], "other": []}.items():
        tsv(folder / f"{name}.tsv", header, *own)
    return clips


def test_common_voice(prepare, corpus, table):
    corpus = corpus / "cv-corpus-4/en"
    write_common_voice(corpus)
    (corpus / "clips/clip_0.mp3").write_bytes(b"")
    report = prepare("custom/asr1")
    assert "not used: other.tsv, validated.tsv" in report and "cannot be played: clip_0.mp3" in report
    assert table("test/text.raw.en") == {"clip_6": '"No. 6," she said.', "clip_7": '"No. 7," she said.'}
    assert table("test/wav.scp")["clip_6"] == str(corpus / "clips/clip_6.mp3")
    write(corpus / "dev.tsv", [line.replace("No. 4", "No.\t4") for line in read_lines(corpus / "dev.tsv")])
    assert "dev.tsv:2: the row has 9 cells" in prepare("custom/asr1", fails=True)


SPLITS = ["train", "train", "train_covost", "dev_covost", "dev", "dev", "test", "test"]


def write_covost(folder, pair="en_de"):
    rows = [[clip, f"Nr. {i}, sagte sie.", SPLITS[i]] for i, clip in enumerate(write_common_voice(folder))]
    return tsv(folder / f"covost_v2.{pair}.tsv", ["path", "translation", "split"], *rows)


@pytest.mark.parametrize("form", ["as published", "still packed", "one folder up", "split", "split, as custom"])
def test_covost2(form, prepare, corpus, table):
    translations = write_covost(corpus / "en" if form == "one folder up" else corpus)
    if form == "still packed":
        shutil.make_archive(translations, "gztar", corpus, translations.name)
    elif form == "one folder up":
        shutil.copy(translations, corpus)
    elif form.startswith("split"):
        for name, numbers in {"train": [0, 1, 2], "dev": [4, 5], "test": [6, 7]}.items():
            rows = ([f"clip_{i}.mp3", f'"No. {i}," she said.', f"Nr. {i}, sagte sie.", "9" * 128] for i in numbers)
            tsv(corpus / f"covost_v2.en_de.{name}.tsv", ["path", "sentence", "translation", "client_id"], *rows)
    if form != "as published":
        translations.unlink()
    recipe, suffix = ("custom/st1", "") if "custom" in form else ("covost2/st1", ".en-de")
    prepare(recipe)
    assert table(f"train{suffix}/text.raw.de") == {f"clip_{i}": f"Nr. {i}, sagte sie." for i in range(3)}
    assert table(f"dev{suffix}/text.raw.en") == {f"clip_{i}": f'"No. {i}," she said.' for i in (4, 5)}
    assert list(table(f"test{suffix}/segments")) == ["clip_6", "clip_7"]
    assert "up to date" in prepare(recipe)


def test_covost2_leaves_out_a_broken_clip_but_not_a_broken_download(prepare, corpus, table):
    write_covost(corpus, "en_zh-CN")
    assert "--tgt_lang" in prepare("covost2/st1", fails=True)
    (corpus / "clips/clip_1.mp3").write_bytes(b"")
    assert "cannot be played: clip_1.mp3" in prepare("covost2/st1", "--tgt_lang", "zh-CN")
    assert list(table("train.en-zh-cn/segments")) == ["clip_0", "clip_2"]
    (corpus / "clips/clip_2.mp3").write_bytes(b"")
    assert "clip_2.mp3 is empty" in prepare("covost2/st1", "--tgt_lang", "zh-CN", fails=True)
    write(corpus / "validated.tsv", read_lines(corpus / "validated.tsv")[:-1])
    assert "lacks 1 of the 7 translated clips" in prepare("covost2/mt1", "--tgt_lang", "zh-CN", fails=True)


def test_covost2_trains_and_decodes_each_clip_once(tiny_run, cli, corpus, tmp_path, monkeypatch):
    from espnet_dropdim.data.decoder import Decoder

    decoded, blocks = [], Decoder.blocks
    monkeypatch.setattr(Decoder, "blocks", lambda self: decoded.append(self.path.name) or blocks(self))
    write_covost(corpus)
    tiny_run("covost2/st1", "--corpus", corpus, "--st_tag", "t", "--speed_perturb_factors", "0.9 1.0 1.1")
    assert sorted(decoded) == [f"clip_{i}.mp3" for i in (0, 1, 2, 4, 5, 6, 7)]
    assert json.loads((tmp_path / "work/exp/st_t/results.json").read_text())["test.en-de"]["utterances"] == 2
    assert "covost2/st1" in cli("study", "table1", "--recipes", "covost2", "--corpus", corpus, "--dry_run")


@pytest.mark.parametrize("files", [["asr", "st"], ["asr"], ["both"]], ids=" ".join)
def test_fairseq(files, prepare, corpus, table):
    talk = write_audio(corpus / "talk.wav", 3, rate=8000)
    for name in ("train", "dev"):
        for task in files:
            texts = {
                "asr": {"tgt_text": "Yes"},
                "st": {"tgt_text": "Ja"},
                "both": {"src_text": "Yes", "tgt_text": "Ja"},
            }
            rows = ([f"u{i}", f"{talk}:{8000 * i}:4000", 4000, *texts[task].values(), "spk.1"] for i in range(3))
            tsv(
                corpus / f"{name}_{task.replace('both', 'st')}.tsv",
                ["id", "audio", "n_frames", *texts[task], "speaker"],
                *rows,
            )
    prepare("custom/asr1")
    assert table("dev/segments")["u2"] == "talk 2.000000 2.500000" and table("dev/text.raw.en")["u2"] == "Yes"
    if files == ["asr"]:
        assert "needs the translation" in prepare(fails=True)
    else:
        assert "up to date" in prepare() and table("dev/text.raw.de")["u2"] == "Ja"


def test_nemo(prepare, corpus, table):
    write_audio(corpus / "wavs/talk.wav", 3), write_audio(corpus / "wavs/clip.wav", 1.004)
    rows = [
        {"audio_filepath": "wavs/talk.wav", "offset": 0.5, "duration": 1, "text": "één"},
        {"audio_filepath": "wavs/talk.wav", "offset": 2, "duration": 0.5, "text": "two", "lang": "en"},
    ]
    write(corpus / "train_manifest.json", map(json.dumps, rows))
    write(
        corpus / "dev_manifest.jsonl", [json.dumps({"audio_filepath": "wavs/clip.wav", "duration": 1.0, "text": "3"})]
    )
    prepare("custom/asr1")
    assert list(table("train/segments").values()) == ["talk 0.500000 1.500000", "talk 2.000000 2.500000"]
    assert list(table("train/text.raw.en").values()) == ["één", "two"]
    assert table("dev/segments") == {"clip": "clip 0.000000 1.004000"}


def write_iwslt(corpus):
    for name, size in {"train": 8, "valid": 2, "test": 3}.items():
        clips = write_clips(corpus / name / "wav", size)[::-1]
        entries = (f"- {{duration: 0.5, offset: 0.0, speaker_id: ANA, wav: {clip}}}" for clip in clips)
        write(corpus / name / f"txt/{name}.yaml", entries)
        if name != "test":
            write(corpus / name / f"txt/{name}.que", [f"allin {clip[5]}" for clip in clips])
            write(corpus / name / f"txt/{name}.spa", [f"bueno {clip[5]}" for clip in clips])


@pytest.mark.parametrize(("src", "tgt"), [("que", "spa"), ("qu", "es")])
def test_iwslt_with_a_blind_test_set(src, tgt, prepare, cli, corpus, table, tmp_path):
    write_iwslt(corpus)
    langs = ["--src_lang", src, "--tgt_lang", tgt]
    for output in (prepare("custom/st1", *langs), cli("doctor", "--corpus", corpus, *langs)):
        assert "test: 3 utterances, 0.00 hours, with no transcript or translation" in output
    assert table(f"dev/text.raw.{tgt}") == {f"clip_0000{i}_0001": f"bueno {i}" for i in range(2)}
    assert len(table("test/segments")) == 3 and not list(tmp_path.glob("work/data/test/text*"))
    error = prepare(fails=True)
    assert "train.que" in error and "--src_lang" in error
    cli("doctor", "--corpus", corpus, fails=True)


@pytest.mark.parametrize("task", ["st", "mt"])
def test_a_blind_test_set_is_decoded_where_it_has_the_models_input(task, tiny_run, corpus, tmp_path):
    write_iwslt(corpus)
    tiny_run(f"custom/{task}1", "--corpus", corpus, "--src_lang", "que", "--tgt_lang", "spa", f"--{task}_tag", "t")
    experiment = tmp_path / f"work/exp/{task}_t"
    assert list(json.loads((experiment / "results.json").read_text())) == ["dev"]
    assert [len(read_lines(path)) for path in experiment.glob("decode*/score/test.*")] == ([3] if task == "st" else [])


@pytest.mark.parametrize("form", ["manifest", "kaldi", "clips", "text"])
def test_a_test_set_without_references(form, prepare, cli, corpus, table):
    clips = write_clips(corpus / "train", 4)
    tsv(corpus / "train.tsv", ["audio", "en", "de"], *([f"train/{clip}", clip, "Wort"] for clip in clips))
    if form == "text":
        write(corpus / "test.en", ["one", "two"])
    else:
        clips = write_clips(corpus / "test", 2)
    if form == "manifest":
        write(corpus / "test.csv", ["audio", *(f"test/{clip}" for clip in clips)])
    if form == "kaldi":
        write(corpus / "test/wav.scp", [f"{clip} {clip}" for clip in clips])
    for output in (prepare("custom/mt1" if form == "text" else "custom/st1"), cli("doctor", "--corpus", corpus)):
        assert "test: 2 utterances" in output and "not used" not in output
    assert len(table("test/text.raw.en" if form == "text" else "test/segments")) == 2


@pytest.mark.parametrize("source_file", ["text.lc.rm.en", "text.tc.en"])
def test_a_stock_st_folder_gives_asr_the_transcript(source_file, prepare, corpus, table):
    for name in ("train.en-de", "dev.en-de", "train_sp"):
        write(corpus / name / "wav.scp", [f"a {write_audio(corpus / 'a.wav')}"])
        write(corpus / name / source_file, ["a it &apos;s fine"])
        write(corpus / name / "text.tc.de", ["a Es ist gut ."])
        (corpus / name / "text").symlink_to("text.tc.de")
    assert "not used: train_sp" in prepare("custom/asr1")
    assert (table("train/text.raw.en"), table("train/text.raw.de")) == ({"a": "it's fine"}, {"a": "Es ist gut."})
    for path in corpus.glob(f"*/{source_file}"):
        path.unlink()
    assert "needs the transcript" in prepare("custom/asr1", fails=True)


def test_commands_in_wav_scp_do_not_stop_mt(prepare, corpus):
    write(corpus / "wav.scp", [f"u{i} flac -cd {i}.flac |" for i in range(4)])
    for lang in ("en", "de"):
        write(corpus / f"text.{lang}", [f"u{i} {sentence(i)}" for i in range(4)])
    assert "train: 3 utterances" in prepare("custom/mt1")
    assert "is a command" in prepare("custom/st1", fails=True)


def sort(path, *flags):
    return subprocess.check_output(["sort", *flags, path], env=os.environ | {"LC_ALL": "C"})


def test_our_data_folders_keep_kaldis_rules(cli, prepare, corpus, tmp_path):
    """Those of utils/validate_data_dir.sh, with its own `sort` commands. The speakers take turns."""
    clips = write_clips(corpus, 12)
    rows = [
        [f"ü{i}" if i % 5 else f"U-{i}", clip, 0, 0.4, ["Zoë B", "al"][i // 2 % 2], i, i]
        for i, clip in enumerate(clips)
    ]
    header = ["id", "audio", "start", "end", "speaker", "transcript", "translation"]
    tsv(corpus / "train.tsv", header, *rows)
    tsv(corpus / "test.tsv", header, *rows, ["beyond", clips[0], 8, 9, "", "a", "b"])
    prepare("custom/st1", "--stop_stage", 2, "--train_share", 0.7, "--speed_perturb_factors", "0.9 1.0 1.1")
    folders = [path.parent for path in tmp_path.glob("work/data/[!.]*/utt2spk")]
    assert len(folders) == 5
    for folder in folders:
        assert sort(folder / "utt2spk", "-k2") == (folder / "utt2spk").read_bytes()
        for name in ("utt2spk", "spk2utt", "text", "segments", "wav.scp"):
            assert sort(folder / name, "-k1,1", "-u") == (folder / name).read_bytes()
        utt2spk, segments = read_table(folder / "utt2spk"), read_table(folder / "segments")
        spread = [(key, speaker) for speaker, keys in read_table(folder / "spk2utt").items() for key in keys.split()]
        assert spread == list(utt2spk.items())
        assert list(utt2spk) == list(segments) == list(read_table(folder / "text"))
        assert {row.split()[0] for row in segments.values()} == set(read_table(folder / "wav.scp"))
        assert all(float(row.split()[1]) < float(row.split()[2]) for row in segments.values())
    assert {row[0] for row in rows} < set(read_table(tmp_path / "work/data/test/text"))
    cli("run", "custom/st1", "--corpus", tmp_path / "work/data", "--workdir", tmp_path / "again", "--stop_stage", 1)
    assert snapshot(tmp_path / "again/data/test", "text*") == snapshot(tmp_path / "work/data/test", "text*")


def test_one_set_comes_in_its_own_order(corpus):
    write_iwslt(corpus)
    for path in (corpus / "test", corpus / "test/txt/test.yaml"):
        assert [(u.audio.name, u.translation) for u in speech(path)] == [(f"clip_{i}.wav", None) for i in (2, 1, 0)]
    assert [(u.id, u.end) for u in speech(corpus / "test/wav")] == [(f"clip_{i}", 0.5) for i in range(3)]
    write(corpus / "kaldi/wav.scp", ["b test/wav/clip_0.wav", "a test/wav/clip_1.wav"])
    assert [u.id for u in speech(corpus / "kaldi")] == ["b", "a"]
    must_c = speech(write_must_c(corpus) / "data/dev")
    assert [u.translation for u in must_c] == [f"Satz {i}: schön." for i in range(3)]
    text = write(corpus / "input.txt", ["Two.", "", "One."])
    assert [u.transcript for u in read_set(text, "en", "de", speech=False, translates=True)] == ["Two.", "", "One."]
    with pytest.raises(UserError, match="has no audio"):
        speech(text)
