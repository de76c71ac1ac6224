"""Text rules, subwords, and reading text files."""

import functools
import gzip
import html
import tarfile
import unicodedata

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sacremoses import MosesPunctNormalizer, MosesTokenizer

from espnet_dropdim.data.languages import base_language, target_language
from espnet_dropdim.data.subwords import count_characters, load_bpe, train_bpe
from espnet_dropdim.data.text import CASES, TextForm, all_forms, raw_form, undo_moses
from espnet_dropdim.support.errors import UserError
from espnet_dropdim.support.files import read_lines

# Words and sentences as users write them.
SPELLINGS = [
    "Take 0.5 mg at -5 degrees for $1.50",
    "we heard <unk> a [noise] bell <s> </s> <blank> <pad>",
    "„Größe“ ist’s – ‚ﬁne‘ ½ ² …",
    "« Oui ! » R&D &amp; a|b",
    "hunt'a t'aqaqa col·lecció",
    "Irmak İzmir ılık",
    "안녕하세요 좋은 아침입니다.",
    "今天天氣很好，我們去公園。ＡＢＣ",
    "𞤀𞤣𞤤𞤢𞥄𞤥 𞤆𞤵𞤤𞤢𞤪",
    "Ẹ káàbọ̀ sílé.",
    "می\u200cروم، \u200fبله",
    "ខ្ញុំ\u200bស្រលាញ់ ᠬᠠᠷ\u180eᠠ",
    "👩\u200d🔬 ǃXóõ ʻōlelo",
]
# Unicode's blocks for Latin, IPA and combining marks, Greek, Cyrillic, Armenian, Hebrew, Arabic, N'Ko, India's scripts,
# Thai, Tibetan, Myanmar, Georgian, Ethiopic, Cherokee, syllabics, Khmer, Mongolian, punctuation, Tifinagh, kana, Han,
# Hangul, wide forms, Adlam and emoji.
SCRIPTS = [
    *[(0x21, 0x7E), (0xA1, 0x36F), (0x370, 0x3FF), (0x400, 0x4FF), (0x531, 0x58F), (0x591, 0x5F4), (0x600, 0x6FF)],
    *[(0x7C0, 0x7FF), (0x900, 0xDFF), (0xE01, 0xEFF), (0xF00, 0xFDA), (0x1000, 0x109F), (0x10A0, 0x10FF)],
    *[(0x1200, 0x137C), (0x13A0, 0x13FD), (0x1401, 0x167F), (0x1780, 0x17F9), (0x1800, 0x18AA), (0x2010, 0x2027)],
    *[(0x2D30, 0x2D7F), (0x3041, 0x30FF), (0x4E00, 0x9FFF), (0xAC00, 0xD7A3), (0xFF01, 0xFFEE), (0x1E900, 0x1E95F)],
    (0x1F600, 0x1F64F),
]
words = st.one_of(
    *(
        st.text(st.characters(min_codepoint=first, max_codepoint=last), min_size=1, max_size=8)
        for first, last in SCRIPTS
    ),
    st.sampled_from(" ".join(SPELLINGS).split(" ")),
)


def forms(lang, line):
    return all_forms(lang, [line])[0]


def through_espnet(lines, size, folder):
    """Each line to token ids and back, by ESPnet's own classes."""
    from espnet2.text.sentencepiece_tokenizer import SentencepiecesTokenizer
    from espnet2.text.token_id_converter import TokenIDConverter

    train_bpe(lines, size, folder)
    tokenizer, converter = SentencepiecesTokenizer(folder / "bpe.model"), TokenIDConverter(folder / "tokens.txt")
    ids = [converter.tokens2ids(tokenizer.text2tokens(line)) for line in lines]
    return [tokenizer.tokens2text(converter.ids2tokens(row)) for row in ids]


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
    assert forms(lang, line)[2:] == (lower, bare)


@given(st.text(), st.sampled_from(["en", "de", "zh", "xx"]))
def test_any_text_becomes_one_clean_line(line, lang):
    for form in forms(lang, line):
        assert form == " ".join(form.split())


@pytest.mark.parametrize("line", SPELLINGS)
def test_raw_text_keeps_the_users_spelling(line, tmp_path):
    form = TextForm("xx", "raw")
    assert form.prepare(line) == line
    assert [form.readable(output) for output in through_espnet([line], 100, tmp_path)] == [line]


@settings(max_examples=100)
@given(st.lists(st.lists(words, min_size=1, max_size=6).map(" ".join), min_size=1, max_size=8), st.integers(0, 50))
def test_text_in_any_script_survives_the_round_trip(tmp_path_factory, lines, merges):
    form = TextForm("xx", "raw")
    prepared = list(map(form.prepare, lines))
    outputs = through_espnet(prepared, count_characters(prepared) + merges, tmp_path_factory.mktemp("bpe"))
    assert list(map(form.readable, outputs)) == [unicodedata.normalize("NFC", line) for line in lines]


def test_raw_text_loses_only_what_a_file_adds():
    assert raw_form("\ufeff scho\u0308n\t \x00so\u2028gut\xa0!\r") == "schön so gut !"


@pytest.mark.parametrize(
    ("codes", "line", "tokenised"),
    [
        ("fr fra fre fr-FR fra_Latn", "L'été.", "L' été ."),
        ("ko kor ko-KR", "좋은 아침입니다.", "좋은 아침입니다 ."),
        ("ff ful", "𞤀𞤣𞤤𞤢𞥄𞤥 𞤆𞤵𞤤𞤢𞤪.", "𞤀𞤣𞤤𞤢𞥄𞤥 𞤆𞤵𞤤𞤢𞤪 ."),
        ("zh zho cmn zh-TW", "天氣很好", "天氣很好"),
    ],
)
def test_moses_gets_the_language_under_any_code_and_keeps_words_whole(codes, line, tokenised):
    for code in codes.split():
        form = TextForm(code.lower(), "tc")
        assert (form.prepare(line), form.readable(tokenised)) == (tokenised, line)


def test_a_model_of_the_first_rules_keeps_them():
    assert TextForm("kor", "lc.rm", version=1).prepare("좋은 아침.") == "좋 은 아 침"
    assert TextForm("fra", "lc", version=1).prepare("L'été") == "l ' été"


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize(("lang", "version"), [("yo", 2), ("fra", 1)])
def test_the_code_for_an_exported_models_readme_prepares_text_as_training_did(lang, version, case):
    form = TextForm(lang, case, version)
    exec(form.as_python(), names := {})
    lines = [*SPELLINGS, "\ufeffL'e\u0301te\u0301\xa0:\tfin"]
    assert list(map(names["prepare"], lines)) == list(map(form.prepare, lines))
    assert "espnet_dropdim" not in form.as_python()


def test_language_codes():
    assert list(map(base_language, ["que", "pt_BR", "mb", "source", "a.b"])) == ["qu", "pt", "mb", "source", "a.b"]
    assert list(map(target_language, ["en-zh", "zh-en", "zh-tw", "fr-fr", "ja"])) == [
        "zh",
        "en",
        "zh-tw",
        "fr-fr",
        "ja",
    ]


def test_moses_escapes_are_no_words():
    assert undo_moses("It &apos;s &quot; fine &quot; , R &amp; D &#91; 1 &#93;", "eng") == 'It\'s "fine", R & D [1]'


@settings(max_examples=400)
@given(st.text("aBé1 ,.?!'-_\"(:%’", max_size=12), st.sampled_from(["en", "de", "fr"]))
def test_our_shortcuts_change_nothing_in_sacremoses(line, lang):
    normalizer, tokenizer = plain_sacremoses(lang)
    assert forms(lang, line)[1].split() == tokenizer.tokenize(normalizer.normalize(line), escape=False)


@pytest.mark.parametrize("lang", ["en", "de", "fr"])
def test_tokens_equal_those_of_moses(lang, shared):
    """Multi30k's were lower-cased first, and escaped."""
    with tarfile.open(shared / "corpora/multi30k.tar.gz") as tar:
        raw = gzip.decompress(tar.extractfile(f"multi30k/data/task1/raw/val.{lang}.gz").read()).decode()
        moses = tar.extractfile(f"multi30k/data/task1/tok/val.lc.norm.tok.{lang}").read().decode()
    pairs = list(zip(raw.lower().split("\n"), html.unescape(moses).split("\n"), strict=True))
    assert len(pairs) > 1000
    assert sum(forms(lang, line)[2] != expected for line, expected in pairs) <= 1


def test_subwords_give_the_text_back_unchanged(tmp_path):
    lines = ["the cat sat on the mat"] * 500 + ["ﬁne ½ ² ώ …", "x" * 6000 + " ж"]
    size = train_bpe(lines, 8000, tmp_path)
    bpe, tokens = load_bpe(tmp_path / "bpe.model"), read_lines(tmp_path / "tokens.txt")
    assert [bpe.decode(bpe.encode(line)) for line in lines] == lines
    assert size == len(set(tokens)) < 8000 and [*tokens[:2], tokens[-1]] == ["<blank>", "<unk>", "<sos/eos>"]
    least = count_characters(lines)
    assert train_bpe(lines, least, tmp_path) == least
    with pytest.raises(UserError, match=f"need --nbpe {least} or more"):
        train_bpe(lines, least - 1, tmp_path)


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
