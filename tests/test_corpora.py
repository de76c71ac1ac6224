"""Stage 1 on the published corpora's layouts: finding, unpacking, downloading and checking them."""

import functools
import http.server
import io
import json
import shutil
import tarfile
import tempfile
import threading
import zipfile
from dataclasses import replace

import pytest
import yaml
from helpers import sentence, snapshot, write, write_audio, write_must_c

from espnet_dropdim.data import audio
from espnet_dropdim.data.corpora import CORPORA
from espnet_dropdim.data.corpora.locate import text_checksum
from espnet_dropdim.data.corpora.records import Download
from espnet_dropdim.support.files import read_lines, read_table


@pytest.fixture
def stage1(cli, tmp_path):
    def run(recipe, corpus, *words, work="work", fails=False):
        given = ["--corpus", corpus] if corpus else []
        return cli("run", recipe, *given, "--workdir", tmp_path / work, "--stop_stage", 1, *words, fails=fails)

    return run


def texts(work):
    return snapshot(work / "data", "*/text.*") | snapshot(work / "data", "*/segments")


def test_must_c_becomes_kaldi_folders(stage1, must_c, tmp_path):
    stage1("must_c/st1", must_c)
    data = tmp_path / "work/data/tst-COMMON.en-de"
    assert read_table(data / "segments")["ted_00003_0002"] == "ted_3 1.000000 1.900000"
    assert read_table(data / "wav.scp") == {"ted_3": str(must_c / "data/tst-COMMON/wav/ted_3.wav")}
    assert read_table(data / "spk2utt")["spk.3"].split() == list(read_table(data / "utt2spk"))
    forms = [
        read_table(data / f"text.{form}")["ted_00003_0002"]
        for form in ("tc.en", "lc.en", "lc.rm.en", "lc.de", "raw.de")
    ]
    assert forms == ["Two , one !", "two , one !", "two one", "satz 1 : schön .", "Satz 1: schön."]


@pytest.mark.parametrize("form", ["parent", "archive", "folder of archives", "v2", "windows"])
def test_must_c_as_it_comes(form, stage1, must_c, tmp_path):
    stage1("must_c/st1", must_c, work="clean")
    other = tmp_path / "my corpus, v1"
    root = write_must_c(other, extra="rW: 3, uW: 0, " if form == "v2" else "")
    write_must_c(other, "fr")
    if "archive" in form:
        archive = shutil.make_archive(tmp_path / "MUSTC_v1.0_en-de", "gztar", other, "en-de")
        shutil.rmtree(other)
        other.mkdir()
        archive = shutil.move(archive, other)
    if form == "windows":
        for path in root.glob("data/*/txt/*"):
            text = path.read_text().replace("Satz ", "Satz\u2028").replace(": schön", ":\rschön")
            path.write_bytes(text.strip().replace("\n", "\r\n").encode("utf-8-sig"))
    before = snapshot(other)
    stage1("must_c/st1", archive if form == "archive" else other)
    assert texts(tmp_path / "work") == texts(tmp_path / "clean")
    assert snapshot(other) == before
    if "archive" in form:
        shutil.rmtree(other)
        assert "up to date" in stage1("must_c/st1", None)


def test_another_language_shares_the_work_folder(stage1, must_c, tmp_path):
    write_must_c(must_c.parent, "fr")
    stage1("must_c/mt1", must_c.parent)
    stage1("must_c/mt1", must_c.parent, "--tgt_lang", "fr")
    assert (tmp_path / "work/data/train.en-fr/text.lc.fr").exists()
    assert "up to date" in stage1("must_c/mt1", None)
    for corpus in (must_c.parent, write(tmp_path / "MUSTC_v1.0_en-fr.tar.gz", ["never unpacked"])):
        assert "name the language with --tgt_lang" in stage1("must_c/mt1", corpus, "--tgt_lang", "it", fails=True)


@pytest.mark.parametrize(
    ("recipe", "where"), [("must_c/st1", "mt.fbk.eu"), ("libri_trans/st1", "zenodo.org"), ("custom/st1", "manifest")]
)
def test_a_missing_corpus_says_where_to_get_it(recipe, where, stage1, tmp_path):
    assert where in stage1(recipe, None, fails=True)
    assert where in stage1(recipe, tmp_path / "nowhere", fails=True)


def test_all_problems_are_listed_at_once_and_nothing_is_written(stage1, cli, must_c, tmp_path):
    data = must_c / "data"
    write(data / "train/txt/train.de", ["zu wenig"])
    (data / "dev/txt/dev.de").write_bytes("a\nschön\nb\n".encode("latin-1"))
    (data / "dev/wav/ted_2.wav").unlink()
    talk = data / "train/wav/ted_1.wav"
    talk.write_bytes(talk.read_bytes()[:50_000])
    index = data / "tst-COMMON/txt/tst-COMMON.yaml"
    index.write_text(index.read_text().replace("offset: 2.000000", "offset: soon"))
    error = stage1("must_c/st1", must_c, fails=True)
    for expected in [
        "5 problems",
        "train.yaml has 12, ",
        "train.de has 1",
        "dev.de:2: byte 0xf6",
        "dev.yaml:1: the audio file",
        "ted_2.wav is missing",
        "ted_1.wav is shorter than its header says",
        "tst-COMMON.yaml:3: offset must be a number",
    ]:
        assert expected in error
    assert not list(tmp_path.glob("work/data/*.en-de"))
    cli("doctor", "--corpus", must_c, fails=True)


def test_mt_needs_no_audio(stage1, must_c):
    for folder in must_c.glob("data/*/wav"):
        shutil.rmtree(folder)
    assert "train.en-de: 12 utterances" in stage1("must_c/mt1", must_c)
    assert "is missing" in stage1("must_c/asr1", must_c, fails=True)


def test_doctor_reports_a_corpus_and_changes_nothing(cli, must_c, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    archive = shutil.make_archive(tmp_path / "talks", "gztar", must_c.parent)
    before = snapshot(tmp_path)
    for path in (must_c, archive):
        report = cli("doctor", "--corpus", path)
        assert "must_c corpus" in report and "train: 12 utterances, 0.00 hours" in report and "no problems" in report
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize("kind", ["gztar", "zip"])
def test_doctor_keeps_one_audio_file_of_an_archive_at_a_time(kind, cli, must_c, tmp_path, monkeypatch):
    scratch, on_disk, measure = tmp_path / "scratch", [], audio.measure
    scratch.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))

    def counting(path):
        on_disk.append(sum(file.stat().st_size > 0 for file in scratch.rglob("*.wav")))
        return measure(path)

    monkeypatch.setattr(audio, "measure", counting)
    assert "no problems" in cli("doctor", "--corpus", shutil.make_archive(tmp_path / "a", kind, must_c.parent))
    assert on_disk == [1, 1, 1]
    talk = must_c / "data/train/wav/ted_1.wav"
    talk.write_bytes(talk.read_bytes()[:50_000])
    cli("doctor", "--corpus", shutil.make_archive(tmp_path / "a", kind, must_c.parent), fails=True)


@pytest.mark.parametrize("zipped", [False, True])
def test_libri_trans_trains_on_both_translations(zipped, tiny_run, tmp_path):
    corpus = tmp_path / "corpus"
    for name, archive in {"train": "train_100h", "dev": "dev", "test": "test"}.items():
        ids = [f"19-198-{name}{i}" for i in (2, 0, 1)]
        write(corpus / name / "alignments.meta", ["a\tb\tc\td\taudio\tf", *(f"1\t2\t3\t4\t{key}\t6" for key in ids)])
        for file, text in {".en": "Book {}", ".fr": "Livre {}", "_gtranslate.fr": "Réserver {}"}.items():
            write(corpus / name / f"{name}{file}", [text.format(key[-1]) for key in ids])
        for key, kind in zip(ids, ["WAV", "FLAC", "WAV"], strict=True):
            write_audio(corpus / name / f"audiofiles/{key}.wav", format=kind)
        if zipped:
            shutil.make_archive(corpus / archive, "zip", corpus, name)
            shutil.rmtree(corpus / name)
    tiny_run("libri_trans/st1", "--corpus", corpus / "dev.zip" if zipped else corpus, "--st_tag", "t")
    train = read_table(tmp_path / "work/data/train.en-fr/text.lc.fr")
    assert len(train) == 6 and (train["19-198-train2"], train["19-198-train2.gtranslate"]) == ("livre 2", "réserver 2")
    assert read_lines(tmp_path / "work/data/test.en-fr/text.lc.fr") == [f"19-198-test{i} livre {i}" for i in range(3)]
    assert json.loads((tmp_path / "work/exp/st_t/results.json").read_text())["test.en-fr"]["utterances"] == 3


@pytest.mark.parametrize("kind", ["parent path", "link", "zip", "cut short"])
def test_a_bad_archive_is_refused_and_writes_nothing_outside(kind, stage1, tmp_path):
    archive = tmp_path / ("corpus.zip" if kind == "zip" else "corpus.tar.gz")
    if kind == "zip":
        with zipfile.ZipFile(archive, "w") as zipped:
            zipped.writestr("../../../outside", "x")
    else:
        with tarfile.open(archive, "w:gz") as tar:
            if kind == "link":
                link = tarfile.TarInfo("up")
                link.type, link.linkname = tarfile.SYMTYPE, str(tmp_path)
                tar.addfile(link)
            name = {"parent path": "../../../outside", "link": "up/outside", "cut short": "inside"}[kind]
            tar.addfile(tarfile.TarInfo(name), io.BytesIO())
        if kind == "cut short":
            archive.write_bytes(archive.read_bytes()[:-6])
    assert "damaged or unsafe" in stage1("must_c/st1", archive, fails=True)
    assert not list(tmp_path.rglob("outside")) and not list(tmp_path.glob("work/downloads/[!.]*"))


def test_links_inside_an_archive_are_followed(stage1, must_c, tmp_path):
    dev, test = must_c / "data/dev/wav/ted_2.wav", must_c / "data/tst-COMMON/wav/ted_3.wav"
    dev.unlink(), test.unlink()
    dev.symlink_to("../../train/wav/ted_1.wav")
    test.hardlink_to(must_c / "data/train/wav/ted_1.wav")
    assert "dev.en-de: 3 utterances" in stage1(
        "must_c/st1", shutil.make_archive(tmp_path / "c", "gztar", must_c.parent)
    )


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Serves tmp_path/served on the loopback interface."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path / "served")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as httpd:
        threading.Thread(target=httpd.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{httpd.server_port}"
        httpd.shutdown()


def test_a_free_corpus_downloads_itself_and_is_checked(server, stage1, tmp_path, monkeypatch):
    root = tmp_path / "source/dataset-master"
    for name in ("train", "val", "test_2016_flickr"):
        for lang in ("en", "de"):
            write(root / f"data/task1/raw/{name}.{lang}", map(sentence, range(5)))
    archive = shutil.make_archive(tmp_path / "served/corpus", "gztar", root.parent)
    files = ["data/task1/raw/*"]

    def run(name, checksum, fails=False):
        corpus = replace(CORPORA["multi30k"], download=Download(f"{server}/{name}", files, checksum))
        monkeypatch.setitem(CORPORA, "multi30k", corpus)
        return stage1("multi30k/mt1", None, fails=fails)

    assert "404" in run("other.tar.gz", "0" * 64, fails=True)
    assert "checksum" in run("corpus.tar.gz", "0" * 64, fails=True)
    assert not list(tmp_path.glob("work/downloads/[!.]*"))
    assert "val.en-de: 5 utterances" in run("corpus.tar.gz", text_checksum(root, files))
    shutil.move(archive, tmp_path)
    assert "up to date" in run("corpus.tar.gz", text_checksum(root, files))


@pytest.mark.parametrize(
    ("recipe", "sizes"),
    [
        ("multi30k/mt1", {"train.en-de": 29000, "val.en-de": 1014, "test_2016_flickr.en-de": 1000}),
        ("an4/asr1", {"train dev": 948, "test": 130}),
        ("mboshi/st1", {"train valid": 4616, "dev": 514}),
    ],
)
def test_the_real_free_corpora(recipe, sizes, stage1, shared, tmp_path):
    name = recipe.split("/")[0]
    stage1(recipe, shared / f"corpora/{name}.tar.gz")
    for names, size in sizes.items():
        assert (
            len({key for each in names.split() for key in read_table(tmp_path / "work/data" / each / "utt2spk")})
            == size
        )
    (root,) = tmp_path.glob("work/downloads/[!.]*/[!.]*")
    assert text_checksum(root, CORPORA[name].download.files) == CORPORA[name].download.sha256


def test_the_real_tst_common_stays_whole(tiny_run, must_c, shared, tmp_path):
    """The real segment list and references, over noise. Each talk ends a second before its last segment."""
    oracle, folder = shared / "oracles/must-c-v1-tst-COMMON", must_c / "data/tst-COMMON"
    segments = yaml.safe_load((oracle / "tst-COMMON.yaml").read_bytes())
    ends = {
        segment["wav"]: segment["offset"] + segment["duration"]
        for segment in sorted(segments, key=lambda s: s["offset"])
    }
    for wav, end in ends.items():
        write_audio(folder / "wav" / wav, end - 1, rate=2000)
    for source, target in (("yaml", "yaml"), ("de", "de"), ("de", "en")):
        shutil.copyfile(oracle / f"tst-COMMON.{source}", folder / f"txt/tst-COMMON.{target}")
    narrow = ["--st_args", "--encoder_conf output_size=8 --encoder_conf attention_heads=1"]
    tiny_run("must_c/st1", "--corpus", must_c, "--pretrained_asr", "none", "--st_tag", "t", *narrow)
    work = tmp_path / "work"
    assert json.loads((work / "exp/st_t/results.json").read_text())["tst-COMMON.en-de"]["utterances"] == 2641
    assert len(read_lines(work / "data/tst-COMMON.en-de/clipped")) >= len(ends)
    assert sum(int(n) < 7 for n in read_table(work / "dump/mfcc/tst-COMMON.en-de/utt2num_frames").values()) >= 58
    (references,) = work.glob("exp/st_t/decode*/score/tst-COMMON.en-de.ref.detok")
    assert [line.split() for line in read_lines(references)] == [
        line.split() for line in read_lines(oracle / "tst-COMMON.de")
    ]
    shutil.rmtree(work / "dump")  # half a gigabyte


@pytest.mark.parametrize("kind", ["FLAC", "OGG", "AIFF", "NIST", "W64", "RF64", "MP3", "WAV GSM610", "WAV G721_32"])
def test_each_audio_format_is_read_whole_and_refused_when_cut_short(kind, stage1, tmp_path):
    file = write_audio(tmp_path / "audio", 5, **dict(zip(["format", "subtype"], kind.split(), strict=False)))
    manifest = write(tmp_path / "m.csv", ["id,audio,start,end,transcript", "a,audio,0,2,x", "b,audio,3,5,y"])
    stage1("custom/asr1", manifest, "--stop_stage", 3)
    assert list(read_table(tmp_path / "work/dump/fbank/train/utt2num_frames").values()) == ["198"]
    file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])
    assert "m.csv:" in stage1("custom/asr1", manifest, fails=True)
