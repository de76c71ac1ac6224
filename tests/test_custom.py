"""Users' own data: manifests, Kaldi folders and parallel text."""

import csv
import io
import json
import shutil

import pytest
from helpers import sentence, snapshot, write, write_audio
from hypothesis import given
from hypothesis import strategies as st

from espnet_dropdim.data.corpora.check import split_validation
from espnet_dropdim.data.corpora.manifest import read_manifest
from espnet_dropdim.data.corpora.records import Source, Utterance
from espnet_dropdim.support.files import read_lines, read_table

HEADER = ["id", "audio", "start", "end", "transcript", "translation"]
ROWS = [
    [f"u{i:02d}", "my audio/talk, 1.flac", f"{i}.25", f"{i + 1}.0", sentence(i), f'"Ja"; sagte Nr. {i}']
    for i in range(24)
]


def table(rows, separator=",", **options):
    text = io.StringIO()
    csv.writer(text, delimiter=separator, **{"lineterminator": "\n"} | options).writerows(rows)
    return text.getvalue()


@pytest.fixture
def corpus(tmp_path):
    write_audio(tmp_path / "corpus" / ROWS[0][1], 24, rate=22050, channels=2)
    return tmp_path / "corpus"


@pytest.fixture
def prepare(cli, corpus, tmp_path):
    def run(text, work="work", recipe="custom/st1", fails=False):
        (corpus / "all.csv").write_bytes(text.encode())
        words = ["--corpus", corpus / "all.csv", "--workdir", tmp_path / work, "--stop_stage", "data"]
        output = cli("run", recipe, *words, fails=fails)
        return output if fails else snapshot(tmp_path / work / "data", "[td]*/[a-z]*")

    return run


FORMS = {
    "tabs with bare quotes": "".join("\t".join(row) + "\n" for row in [HEADER, *ROWS]),
    "tabs from a spreadsheet": table([HEADER, *ROWS], "\t"),
    "semicolons and decimal commas": table(
        [HEADER, *([*r[:2], *(t.replace(".", ",") for t in r[2:4]), *r[4:]] for r in ROWS)], ";"
    ),
    "BOM, CRLF, no final newline": "\ufeff" + table([HEADER, *ROWS], lineterminator="\r\n").rstrip(),
    "header case and spaces": table([[f" {name.title()} " for name in HEADER], *ROWS]),
    "title and blank rows": table([["My corpus, v2"], [], HEADER, *ROWS[:5], [""] * 6, [], *ROWS[5:], []]),
    "all quoted": table([HEADER, *ROWS], quoting=csv.QUOTE_ALL),
    "other order, more columns": table([[*row[::-1], "note"] for row in [HEADER, *ROWS[::-1]]]),
    "breaks inside a cell": table([HEADER, *ROWS])
    .replace("sagte ", "sagte\u2028")
    .replace("Nr. ", "Nr.\r")
    .replace("; ", ";\n"),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_manifest_as_users_save_it(form, prepare):
    clean = prepare(table([HEADER, *ROWS]), "clean")
    assert b'u03 " ja " ; sagte nr. 3' in clean["train/text.lc.de"] + clean["dev/text.lc.de"]
    assert prepare(FORMS[form]) == clean


@given(st.lists(st.text('ab ,;"', max_size=8), min_size=1, max_size=4), st.sampled_from(",;\t"))
def test_whatever_a_spreadsheet_writes_is_read_back(tmp_path_factory, cells, separator):
    path = tmp_path_factory.getbasetemp() / "round-trip.csv"
    path.write_text(table([["id", "transcript"], *([f"u{i}", cell] for i, cell in enumerate(cells))], separator))
    source = Source(path, "en", "de")
    assert [u.transcript or "" for u in read_manifest(path, source)] == [cell.strip() for cell in cells]
    assert not source.problems


def test_a_quotation_across_rows_of_a_tsv_swallows_none(tmp_path):
    path = write(tmp_path / "m.tsv", ["id\ttranscript", 'a\t"I am coming,', "b\tnow", 'c\the said."'])
    assert [u.transcript for u in read_manifest(path, Source(path, "en", "de"))] == [
        '"I am coming,',
        "now",
        'he said."',
    ]


def test_german_asr_is_not_given_the_translations(cli, corpus, tmp_path):
    (corpus / "all.csv").write_text(table([HEADER, *ROWS]))
    cli("run", "custom/asr1", "--corpus", corpus, "--src_lang", "de", "--workdir", tmp_path, "--stop_stage", 1)
    assert set(read_table(tmp_path / "data/train/text.raw.de").values()) <= {row[4] for row in ROWS}


def test_no_file_of_a_folder_is_dropped_silently(cli, tmp_path):
    for name in ("train.{}", "dev.{}.txt", "heldout.{}"):
        for lang in ("en", "de"):
            write(tmp_path / name.format(lang), map(sentence, range(5)))
    report = cli("doctor", "--corpus", tmp_path)
    assert "dev: 5 utterances\n" in report and "not used: heldout.de, heldout.en" in report
    write(tmp_path / "train.tok.en", map(sentence, range(5)))
    assert "more than once: train.de, train.en, train.tok.en" in cli("doctor", "--corpus", tmp_path, fails=True)


def test_bad_rows_are_all_named(prepare):
    rows = [list(row) for row in ROWS]
    rows[1][0], rows[2][1], rows[3][2], rows[4][3], rows[6][0] = "u00", "gone.wav", "0:03", "1", "two words"
    rows[5].append("stray")
    error = prepare(table([HEADER, *rows]), fails=True)
    for expected in [
        ":3: duplicate id 'u00'",
        ":4: the audio",
        ":5: start must be",
        ":6: the end",
        ":7: the row has 7",
        ":8: the id",
    ]:
        assert f"all.csv{expected}" in error


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (table(ROWS), "no header row"),
        (table([["id", "audio", "start_frame", "end_frame", *HEADER[4:]], *ROWS]), "not 'start_frame'"),
        (table([row[:5] for row in [HEADER, *ROWS]]), "needs the translation"),
        (table([HEADER, *ROWS]) + 'x,a.wav,0,1,"open,b\n', "all.csv:26: a quotation mark"),
        (table([HEADER, *([*row[:5], ""] for row in ROWS)]), "needs the translation"),
        (table([HEADER]), "is empty"),
    ],
    ids=["no header", "times", "no translation", "quote", "empty column", "empty"],
)
def test_an_unclear_manifest_names_the_cause(text, message, prepare):
    assert message in prepare(text, fails=True)


def test_an_utterance_over_the_limit_is_refused(prepare, corpus):
    write_audio(corpus / "long.wav", 601, rate=1000)
    assert "lasts 601 s and the limit is 600 s" in prepare(
        table([HEADER, *ROWS, ["x", "long.wav", "", "", "a", "b"]]), fails=True
    )


def write_kaldi(folder, rows, audio):
    write(folder / "wav.scp", [f"talk {audio}"])
    write(folder / "segments", [f"{row[0]} talk {row[2]} {row[3]}" for row in rows])
    write(folder / "text", [f"{row[0]}\t{row[4]}" for row in rows])
    write(folder / "text.de", [f"{row[0]} {row[5]}" for row in rows])


def test_a_kaldi_folder_gives_what_a_manifest_gives(prepare, cli, corpus, tmp_path):
    write_kaldi(corpus / "data/all", ROWS, ROWS[0][1])
    cli("run", "custom/st1", "--corpus", corpus / "data/all", "--workdir", tmp_path / "kaldi", "--stop_stage", 1)
    assert snapshot(tmp_path / "kaldi/data", "[td]*/[a-z]*") == prepare(table([HEADER, *ROWS]))


def test_a_kaldi_command_is_refused_not_run(cli, tmp_path):
    write_kaldi(tmp_path / "data", ROWS, f"touch {tmp_path / 'ran'} |")
    write(tmp_path / "data/text", ["u00 a", "u00 b", "other c"])
    error = cli("run", "custom/asr1", "--corpus", tmp_path / "data", "--workdir", tmp_path / "work", fails=True)
    for expected in [
        "wav.scp:1: is a command",
        "text:2: duplicate id",
        "text:3: the id 'other' has no audio",
        "segments:2: ",
    ]:
        assert expected in error
    assert not (tmp_path / "ran").exists()


def test_a_users_own_data_folder_is_never_replaced(cli, corpus):
    write_kaldi(corpus / "data/train", ROWS, ROWS[0][1])
    before = snapshot(corpus / "data/train")
    assert "left alone" in cli("run", "custom/asr1", "--corpus", corpus / "data", "--workdir", corpus, fails=True)
    assert snapshot(corpus / "data/train") == before


def test_all_three_tasks_share_data_and_test_sets_stay_whole(tiny_run, corpus, tmp_path):
    odd = [
        ["tiny", ROWS[0][1], "1", "1.02", "a", "b"],
        ["blank", ROWS[0][1], "2", "3", "", ""],
        ["over", ROWS[0][1], "23", "40", "a", "b"],
        ["beyond", ROWS[0][1], "50", "51", "a", "b"],
        ["wordy", ROWS[0][1], "2", "3", "ab " * 200, "ab " * 200],
    ]
    (corpus / "train.tsv").write_text(table([HEADER, *ROWS, *odd], "\t"))
    (corpus / "Valid.csv").write_text(table([HEADER, *ROWS[:3]]))
    (corpus / "test.csv").write_text(table([HEADER, *odd]))
    output = tiny_run("custom/asr1", "--corpus", corpus, "--asr_tag", "t")
    assert "2 clipped" in output and "1 empty_text, 2 too_few_frames, 1 too_many_characters" in output
    work = tmp_path / "work"
    (dropped,) = work.glob("dump/asr_??????/train/dropped")
    assert list(read_table(dropped)) == ["beyond", "blank", "tiny", "wordy"]
    assert "stage 3 (features): up to date" in tiny_run("custom/st1", "--st_tag", "t")
    assert "stage 1 (data): up to date" in tiny_run("custom/mt1", "--mt_tag", "t")
    for task in ("asr", "mt", "st"):
        results = json.loads((work / f"exp/{task}_t/results.json").read_text())
        assert {name: figures["utterances"] for name, figures in results.items()} == {"dev": 3, "test": 5}


@pytest.mark.parametrize(("bare", "message"), [("train", "starts from scratch"), ("test", "starts from the encoder")])
def test_st_without_transcripts(bare, message, tiny_run, corpus):
    (corpus / "train.csv").write_text(table([HEADER, *ROWS]))
    (corpus / f"{bare}.csv").write_text(table([*row[:4], row[5]] for row in [HEADER, *ROWS]))
    assert message in tiny_run("custom/st1", "--corpus", corpus)


def test_a_model_without_ctc_is_decoded_without_it(tiny_run, corpus):
    (corpus / "train.csv").write_text(table([HEADER, *ROWS]))
    words = ["custom/asr1", "--corpus", corpus, "--asr_config", "conf/train/paper_asr.yaml"]
    assert "trains no CTC" in tiny_run(*words, "--inference_args", "--ctc_weight 0.5", fails=True)
    assert "WER" in tiny_run(*words)


def test_parallel_text_in_a_language_without_rules(tiny_run, tmp_path):
    write(tmp_path / "pairs/news.en", [*map(sentence, range(30)), "", ""])
    write(tmp_path / "pairs/news.yo", [f"Ẹ káàbọ̀ {i}." for i in range(30)])
    assert "--tgt_lang" in tiny_run("custom/mt1", "--corpus", tmp_path / "pairs", fails=True)
    archive = shutil.make_archive(tmp_path / "pairs", "zip", tmp_path, "pairs")
    assert "dev: 2 utterances (split off train)" in tiny_run("custom/mt1", "--corpus", archive, "--tgt_lang", "yo")
    (references,) = tmp_path.glob("work/exp/mt_base_seed1_yo_*/decode*/score/dev.ref")
    assert all(line.startswith("ẹ káàbọ̀ ") for line in read_lines(references))


@given(st.lists(st.integers(0, 60), min_size=2, max_size=200), st.randoms(use_true_random=False))
def test_the_validation_split_ignores_order_and_keeps_equal_texts_together(texts, rng):
    utterances = [Utterance(f"u{i}", "", str(text)) for i, text in enumerate(texts)]
    train, valid = split_validation(utterances)
    assert train and valid and len(train) + len(valid) == len(texts)
    assert {u.id for u in split_validation(rng.sample(utterances, len(texts)))[1]} == {u.id for u in valid}
    if len(set(texts)) >= 20:
        assert not {u.transcript for u in train} & {u.transcript for u in valid}
