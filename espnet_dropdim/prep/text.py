"""The paper's text rules: Moses punctuation and tokenisation, lower case, and punctuation removal."""

import functools
import re
import string
import unicodedata
from collections.abc import Sequence
from typing import Any

CASES = ("raw", "tc", "lc", "lc.rm")
SOURCE_CASE, TARGET_CASE = "lc.rm", "lc"


@functools.cache
def _characters(*categories: str) -> str:
    """The characters of these Unicode categories, as ranges for a regular expression's class."""
    ranges: list[list[int]] = []
    for point in range(0x20000):
        if unicodedata.category(chr(point)).startswith(categories):
            if ranges and ranges[-1][1] == point - 1:
                ranges[-1][1] = point
            else:
                ranges.append([point, point])
    return "".join(f"\\U{first:08x}-\\U{last:08x}" for first, last in ranges)


class TextRules:
    """For a language that Moses has no rules for, its general ones apply."""

    def __init__(self, lang: str) -> None:
        from sacremoses import MosesDetokenizer, MosesPunctNormalizer, MosesTokenizer

        self._normalizer: Any = MosesPunctNormalizer(lang)
        self._detokenizer: Any = MosesDetokenizer(lang)
        self._tokenizer: Any = MosesTokenizer(lang)
        # Moses would cut a word at each combining mark (Yoruba, Tamil, Thai) and at each joiner (Persian).
        pattern, padded = self._tokenizer.PAD_NOT_ISALNUM
        kept = f"[^{_characters('M')}\u200c\u200d"
        self._tokenizer.PAD_NOT_ISALNUM = (
            re.compile(getattr(pattern, "pattern", pattern).replace("[^", kept, 1)),
            padded,
        )
        self._invisible = re.compile(f"(?![\u200c\u200d])[{_characters('Cc', 'Cf')}]")
        self._punctuation = re.compile(f"(?!')[{_characters('P')}{re.escape(string.punctuation)}]")

    def forms(self, line: str) -> tuple[str, str, str, str]:
        """The line in each of CASES. `raw` only loses invisible characters and odd spacing."""
        line = re.sub("[^\\S\xa0]", " ", line)  # Moses has rules for the no-break space
        if not line.isprintable():
            line = self._invisible.sub("", line)
        line = unicodedata.normalize("NFC", line)
        tokenised = self._tokenizer.tokenize(self._normalizer.normalize(line), escape=False, return_str=True)
        lower = " ".join(tokenised.lower().split())
        return (
            " ".join(line.split()),
            " ".join(tokenised.split()),
            lower,
            " ".join(self._punctuation.sub("", lower).split()),
        )

    def detokenise(self, line: str) -> str:
        return self._detokenizer.detokenize(line.split(), unescape=False)


text_rules = functools.cache(TextRules)


def all_forms(lang: str, lines: Sequence[str]) -> list[tuple[str, str, str, str]]:
    return list(map(text_rules(lang).forms, lines))
