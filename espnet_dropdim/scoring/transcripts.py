"""What WER and CER compare: the words that were spoken, whatever their case and punctuation."""

import functools
import re
import unicodedata

from espnet_dropdim.data.languages import base_language

# Unicode files these under punctuation, but they are read aloud (50%, R&D), or they mark a tag ([noise]).
_SPOKEN_SIGNS = "%‰‱٪％#＃&＆@＠§[]{}"
_NUMBER_WITH_SIGN = re.compile(r"(?<![-–.])([-–][$€£¥]?\.?|\.)\d")  # -5, .5, -$3
_JOINERS = "\u200c\u200d"


def fold_case(text: str, lang: str | None = None) -> str:
    """Lower case. In Turkish and Azerbaijani, I is the capital of ı; İ is that of i in every language."""
    if lang and base_language(lang) in ("tr", "az"):
        text = text.replace("I", "ı")
    return text.lower().replace("i\u0307", "i")


def _is_punctuation(character: str) -> bool:
    return unicodedata.category(character)[0] == "P" and character not in _SPOKEN_SIGNS


def _is_silent(word: str, place: int) -> bool:
    """Invisible characters, and the wide punctuation of Chinese and Japanese, which ends a word without a space."""
    character = word[place]
    if unicodedata.category(character) == "Cf":
        return character not in _JOINERS
    in_number = character == "．" and word[place - 1 : place].isdigit() and word[place + 1 : place + 2].isdigit()
    return _is_punctuation(character) and unicodedata.east_asian_width(character) in "WFH" and not in_number


@functools.lru_cache(2**16)
def _strip_word(word: str) -> str:
    word = "".join(character for place, character in enumerate(word) if not _is_silent(word, place))
    start, end = 0, len(word)
    while start < end and _is_punctuation(word[start]) and not _NUMBER_WITH_SIGN.match(word, start):
        start += 1
    while start < end and _is_punctuation(word[end - 1]):
        end -= 1
    return word[start:end]


def spoken_words(line: str, lang: str | None = None) -> str:
    """In lower case and without punctuation at the edges of words. Numbers and tags stay: -5, $1.50, <unk>, [noise]."""
    words = fold_case(unicodedata.normalize("NFC", line), lang).split()
    return " ".join(filter(None, map(_strip_word, words)))
