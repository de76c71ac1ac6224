"""Text rules, subwords, and reading text files."""

import functools
import gzip
import html
import tarfile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sacremoses import MosesPunctNormalizer, MosesTokenizer

from espnet_dropdim.data.subwords import load_bpe, train_bpe
from espnet_dropdim.data.text import text_rules
from espnet_dropdim.support.errors import UserError
from espnet_dropdim.support.files import read_lines


@functools.cache
def plain_sacremoses(lang):
    return MosesPunctNormalizer(lang), MosesTokenizer(lang)


@pytest.mark.parametrize(
    ("lang", "line", "lower", "bare"),
    [
        ("en", "Mr. Smith doesn’t like R&D!", "mr. smith doesn 't like r & d !", "mr smith doesn 't like r d"),
        ("de", "„Größe“ ist's! (Applaus)", '" größe " ist \' s ! ( applaus )', "größe ist ' s applaus"),
        ("fr", "L'ÉTÉ\xa0: «\xa0oui\xa0»", 'l\' été : " oui "', "l' été oui"),
        ("en", "zero\u200bwidth\u2028and\rCR\x00", "zerowidth and cr", "zerowidth and cr"),
        ("mb", "Wa ámitúúngá itsωώ, éléngé", "wa ámitúúngá itsωώ , éléngé", "wa ámitúúngá itsωώ éléngé"),
        ("yo", "Ẹ káàbọ̀ sílé.", "ẹ káàbọ̀ sílé .", "ẹ káàbọ̀ sílé"),
        ("th", "สวัสดี ครับ", "สวัสดี ครับ", "สวัสดี ครับ"),
        ("fa", "می\u200cروم، بله", "می\u200cروم ، بله", "می\u200cروم بله"),
        ("de", "scho\u0308n", "schön", "schön"),
    ],
)
def test_the_papers_text_forms(lang, line, lower, bare):
    assert text_rules(lang).forms(line)[2:] == (lower, bare)


@given(st.text(), st.sampled_from(["en", "de", "zh", "xx"]))
def test_any_text_becomes_one_clean_line(line, lang):
    for form in text_rules(lang).forms(line):
        assert form == " ".join(form.split())


@settings(max_examples=400)
@given(st.text("aBé1 ,.?!'-_\"(:%’", max_size=12), st.sampled_from(["en", "de", "fr"]))
def test_our_shortcuts_change_nothing_in_sacremoses(line, lang):
    normalizer, tokenizer = plain_sacremoses(lang)
    assert text_rules(lang).forms(line)[1].split() == tokenizer.tokenize(normalizer.normalize(line), escape=False)


@pytest.mark.parametrize("lang", ["en", "de", "fr"])
def test_tokens_equal_those_of_moses(lang, shared):
    """Multi30k's were lower-cased first, and escaped."""
    with tarfile.open(shared / "corpora/multi30k.tar.gz") as tar:
        raw = gzip.decompress(tar.extractfile(f"multi30k/data/task1/raw/val.{lang}.gz").read()).decode()
        moses = tar.extractfile(f"multi30k/data/task1/tok/val.lc.norm.tok.{lang}").read().decode()
    pairs = list(zip(raw.lower().split("\n"), html.unescape(moses).split("\n"), strict=True))
    assert len(pairs) > 1000
    assert sum(text_rules(lang).forms(line)[2] != expected for line, expected in pairs) <= 1


def test_subwords_give_the_text_back_unchanged(tmp_path):
    lines = ["the cat sat on the mat"] * 500 + ["ﬁne ½ ² ώ …", "x" * 6000 + " ж"]
    size = train_bpe(lines, 8000, tmp_path)
    bpe, tokens = load_bpe(tmp_path / "bpe.model"), read_lines(tmp_path / "tokens.txt")
    assert [bpe.decode(bpe.encode(line)) for line in lines] == lines
    assert size == len(set(tokens)) < 8000 and [*tokens[:2], tokens[-1]] == ["<blank>", "<unk>", "<sos/eos>"]
    with pytest.raises(UserError, match=r"need --nbpe \d+"):
        train_bpe(lines, 5, tmp_path)


def test_only_lf_ends_a_line(tmp_path):
    (tmp_path / "f").write_bytes("\ufeffa\u2028b\r\nc\rd\x85e\n\nlast".encode())
    assert read_lines(tmp_path / "f") == ["a\u2028b", "c\rd\x85e", "", "last"]
    (tmp_path / "f").write_bytes(b"a\rb\rc\r")
    assert read_lines(tmp_path / "f") == ["a", "b", "c"]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("ok\nschön\n".encode("latin-1"), "f:2: byte 0xf6 is not UTF-8"),
        ("a\nb\n".encode("utf-16"), "UTF-16"),
        (b"a\n" + b"x" * 10_001, "f:2: .* the limit is 10,000"),
    ],
    ids=["latin-1", "utf-16", "long"],
)
def test_unreadable_text_names_its_cause(data, message, tmp_path):
    (tmp_path / "f").write_bytes(data)
    with pytest.raises(UserError, match=message):
        read_lines(tmp_path / "f")
