"""`espnet-dropdim score` against multi-bleu.perl, the sacrebleu command, Kaldi's compute-wer and the formulas."""

import json
import math
import random
import re
import shutil
import subprocess
import sys
import tracemalloc
from collections import Counter

import pytest
from helpers import write
from hypothesis import given
from hypothesis import strategies as st

from espnet_dropdim.scoring.metrics import METRICS, build_metric, score
from espnet_dropdim.scoring.transcripts import spoken_words

sentences = st.lists(st.sampled_from("abc"), max_size=12)
corpora = st.lists(st.tuples(sentences, sentences), min_size=1, max_size=5).filter(
    lambda pairs: any(r for r, _ in pairs)
)


def measure(metric, pairs):
    return score(metric, [" ".join(r) for r, _ in pairs], ["\t".join(h).upper() for _, h in pairs])["score"]


def test_bleu_prints_what_multi_bleu_prints(cli, shared):
    folder = shared / "oracles/libri-trans-dev"
    rows = [line.split("\t") for line in (folder / "multi-bleu-expected.tsv").read_text().splitlines()]
    assert len(rows) == 4
    for name, expected in rows:
        assert cli("score", "--metric", "bleu", "--ref", folder / "dev.fr", "--hyp", folder / name) == f"{expected}\n"


def test_sacrebleu_is_the_default_one_and_signed(cli, shared):
    files = shared / "oracles/must-c-v1-tst-COMMON/tst-COMMON"
    result = json.loads(
        cli("score", "--metric=sacrebleu", f"--ref={files}.de", f"--hyp={files}.seamless.hyp.de", "--json")
    )
    assert round(result["score"], 4) == 26.7151 and "case:mixed|eff:no|tok:13a" in result["signature"]


@given(corpora)
def test_bleu_is_papinenis_formula(pairs):
    product = 1.0
    for n in range(1, 5):
        grams = [[Counter(tuple(s[i : i + n]) for i in range(len(s) - n + 1)) for s in pair] for pair in pairs]
        product *= sum((r & h).total() for r, h in grams) / max(1, sum(h.total() for _, h in grams))
    reference, hypothesis = (sum(len(pair[side]) for pair in pairs) for side in (0, 1))
    brevity = math.exp(min(0, 1 - reference / max(1, hypothesis)))
    assert measure("bleu", pairs) == pytest.approx(100 * brevity * product**0.25)


@given(corpora)
def test_wer_is_edit_distance_over_reference_words(pairs):
    def distance(reference, hypothesis):
        row = list(range(len(hypothesis) + 1))
        for i, word in enumerate(reference, 1):
            above, row = row, [i]
            for j, other in enumerate(hypothesis):
                row.append(min(above[j + 1] + 1, row[j] + 1, above[j] + (word != other)))
        return row[-1]

    assert measure("wer", pairs) == pytest.approx(
        100 * sum(distance(*p) for p in pairs) / sum(len(r) for r, _ in pairs)
    )


def test_case_is_lowered_the_unicode_way():
    assert score("bleu", ["ÄPFEL sind sehr SCHÖN"], ["äpfel sind sehr schön"])["score"] == pytest.approx(100)


@pytest.mark.parametrize("metric", METRICS)
def test_missing_hypotheses_are_an_error(metric, cli, tmp_path):
    files = ["--ref", write(tmp_path / "ref", ["u1 a b", "u2 c d"]), "--hyp", write(tmp_path / "hyp", ["u1 a b"])]
    assert "has 2 lines, but" in cli("score", "--metric", metric, *files, fails=True)
    assert "lacks 1 of the ids" in cli("score", "--metric", metric, *files, "--keyed", fails=True)


def test_keyed_files_are_matched_by_id(cli, tmp_path):
    files = [
        "--ref",
        write(tmp_path / "ref", ["u1 a b", "u2 c d"]),
        "--hyp",
        write(tmp_path / "hyp", ["u2", "", "u1\ta b"]),
    ]
    assert json.loads(cli("score", "--metric", "wer", "--keyed", "--json", *files))["score"] == 50
    write(tmp_path / "hyp", ["u1 a", "u2 c", "u1 b"])
    assert "hyp:3: duplicate id 'u1'" in cli("score", "--metric", "wer", "--keyed", *files, fails=True)


def test_espnets_end_symbol_is_no_word(cli, tmp_path):
    reference = write(tmp_path / "ref", ["u1 a b", "u2 c d"])
    hypothesis = write(tmp_path / "hyp", ["u1 a b<sos/eos>", "u2 c d <sos/eos>"])
    assert "WER = 0.00" in cli("score", "--metric", "wer", "--keyed", "--ref", reference, "--hyp", hypothesis)


TEXTS = {
    "de": "„Der Hund“, sagte sie, kostet 1,50 € und läuft 3-mal am Tag über die Straße.",
    "zh": "今天 天氣 很 好 ， 我們 和 Anna 去 公園 散步 。",
    "ja": "今日 は 天気 が いい ので 、 公園 を 散歩 し ます 。",
    "ko": "오늘은 날씨가 좋아서 친구와 함께 공원에서 산책을 합니다.",
}


def damaged(lang, seed):
    """Thirty copies of a sentence, each without some of its words."""
    rng, space = random.Random(seed), "" if lang in ("zh", "ja") else " "
    return [space.join(word for word in TEXTS[lang].split() if rng.random() < 0.8) for _ in range(30)]


@pytest.mark.parametrize(("lang", "code"), [("de", "de"), ("zh", "zh-TW"), ("ja", "en-ja"), ("ko", "kor")])
def test_two_references_score_as_with_the_sacrebleu_command(lang, code, cli, tmp_path):
    hypothesis, *references = (write(tmp_path / f"{seed}.txt", damaged(lang, seed)) for seed in range(3))
    command = [sys.executable, "-m", "sacrebleu", *references, "-i", hypothesis, "-l", f"en-{lang}", "-w", "6"]
    printed = subprocess.run([*command, "-m", "bleu", "chrf"], capture_output=True, check=True).stdout
    files = ["--ref", references[0], "--ref", references[1], "--hyp", hypothesis]
    for metric, expected in zip(["sacrebleu", "chrf"], json.loads(printed), strict=True):
        ours = json.loads(cli("score", "--metric", metric, "--lang", code, *files, "--json"))
        assert (round(ours["score"], 6), ours["signature"]) == (expected["score"], expected["signature"])
        assert 20 < ours["score"] < 95


@pytest.mark.parametrize("code", ["zh", "zho", "cmn", "zh-Hant", "yue"])
def test_perfect_chinese_scores_100(code):
    lines = ["今天天氣很好。", "我們去公園。"]
    assert build_metric("sacrebleu", code).score([lines], lines)["score"] == pytest.approx(100)


@pytest.mark.parametrize(
    ("lang", "line", "words"),
    [
        ("en", "“Take 0.5 mg,” she said — (-5 degrees), $1.50!", "take 0.5 mg she said -5 degrees $1.50"),
        ("en", "...5, .5 or -$3; 50%. - R&D", "5 .5 or -$3 50% r&d"),
        ("en", "We heard <unk>, a [noise]. {cough} bell", "we heard <unk> a [noise] {cough} bell"),
        ("qu", "¿Hunt'a t'aqaqa? col·lecció, well-known.", "hunt'a t'aqaqa col·lecció well-known"),
        ("tr", "Irmak İzmir'de ILIK", "ırmak izmir'de ılık"),
        ("en", "I saw İzmir", "i saw izmir"),
        ("zh", "你好，「世界」。３．５", "你好世界３．５"),
        ("fa", "\u200fمی\u200cروم، بله؟", "می\u200cروم بله"),
        ("hi", "नमस्ते दुनिया।", "नमस्ते दुनिया"),
        ("fr", "«\xa0Oui\xa0!\xa0» e\u0301te\u0301", "oui été"),
    ],
)
def test_a_raw_transcript_is_scored_by_its_spoken_words(lang, line, words):
    assert spoken_words(line, lang) == words == spoken_words(words, lang)


def test_one_wrong_character_in_an_unsegmented_transcript(cli, tmp_path):
    files = ["--ref", write(tmp_path / "ref", ["今天天氣很好。"]), "--hyp", write(tmp_path / "hyp", ["今天天汽很好"])]
    assert "WER = 100.00" in cli("score", "--metric", "wer", "--strip_punctuation", *files)
    assert "CER = 16.67 (1 substitutions" in cli("score", "--metric", "cer", "--strip_punctuation", *files)
    assert "CER = 28.57" in cli("score", "--metric", "cer", *files)


def test_an_error_rate_takes_each_sentences_closest_reference():
    assert build_metric("wer").score([["a b c", "d"], ["x", "d e f"]], ["a b", "d e f"])["score"] == 100 / 6


@pytest.mark.skipif(not shutil.which("compute-wer"), reason="needs Kaldi's compute-wer on the PATH")
@pytest.mark.parametrize("metric", ["wer", "cer"])
def test_error_rates_equal_kaldis(metric, tmp_path):
    references, hypotheses = damaged("de", 0), [line.upper().replace(",", "") for line in damaged("de", 1)]
    for name, lines in (("ref", references), ("hyp", hypotheses)):
        units = [spoken_words(line) for line in lines]
        if metric == "cer":
            units = [" ".join(line.replace(" ", "_")) for line in units]
        write(tmp_path / name, [f"u{number} {line}" for number, line in enumerate(units)])
    command = ["compute-wer", "--text", "--mode=strict", "ark:ref", "ark:hyp"]
    printed = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stdout
    errors, length = map(int, re.search(r"%WER \S+ \[ (\d+) / (\d+)", printed).groups())
    ours = build_metric(metric, strip_punctuation=True).score([references], hypotheses)
    assert errors > 0 and ours["score"] == pytest.approx(100 * errors / length)


@pytest.mark.parametrize("name", METRICS)
def test_memory_does_not_grow_with_the_number_of_lines(name):
    metric = build_metric(name)

    def peak(copies):
        references, hypotheses = damaged("de", 0) * copies, damaged("de", 1) * copies
        tracemalloc.start()
        metric.score([references], hypotheses)
        used = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return used

    peak(1)  # imports, and the tokeniser's cache
    assert peak(15) < peak(1) + 150_000  # the n-grams of 450 lines take 2 MB or more
