"""The paper's text rules: Moses punctuation and tokenisation, lower case, and punctuation removal."""

import functools
import re
import string
import unicodedata
from collections.abc import Callable, Sequence
from typing import Any

CASES = ("raw", "tc", "lc", "lc.rm")
SOURCE_CASE, TARGET_CASE = "lc.rm", "lc"

_JOINERS = "\u200c\u200d"  # invisible, but part of Persian and Indic spelling
_ODD_SPACE = re.compile("[^\\S \xa0]")  # Moses has rules of its own for the no-break space
_NEEDS_NORMALISING = re.compile(r"[^\w ,.?!'-]|''|  ")  # none of Moses' punctuation rules matches without one of these


class _Deleting(dict[int, int | None]):
    """A table for str.translate that deletes the characters which pass a test."""

    def __init__(self, test: Callable[[str], bool]) -> None:
        self.test = test

    def __missing__(self, point: int) -> int | None:
        return self.setdefault(point, None if self.test(chr(point)) else point)


_INVISIBLE = _Deleting(lambda c: unicodedata.category(c) in ("Cc", "Cf") and c not in _JOINERS)
_PUNCTUATION = _Deleting(lambda c: c != "'" and (c in string.punctuation or unicodedata.category(c)[0] == "P"))


def _tokenizer(lang: str) -> Any:
    from sacremoses import MosesTokenizer

    tokenizer = MosesTokenizer(lang)
    # Moses would cut a word at each combining mark (Yoruba, Tamil, Thai) and at each joiner.
    marks = "".join(c for c in map(chr, range(0x300, 0x10000)) if unicodedata.category(c)[0] == "M")
    pattern, padded = tokenizer.PAD_NOT_ISALNUM
    pattern = getattr(pattern, "pattern", pattern).replace("[^", f"[^{marks}{_JOINERS}", 1)
    tokenizer.PAD_NOT_ISALNUM = re.compile(pattern), padded
    # These two build a set of thousands of letters on every call.
    tokenizer.islower, tokenizer.isanyalpha = functools.cache(tokenizer.islower), functools.cache(tokenizer.isanyalpha)
    return tokenizer


class TextRules:
    """For a language that Moses has no rules for, its general ones apply."""

    def __init__(self, lang: str) -> None:
        from sacremoses import MosesDetokenizer, MosesPunctNormalizer

        self._normalizer = MosesPunctNormalizer(lang)
        self._tokenizer = _tokenizer(lang)
        self._detokenizer = MosesDetokenizer(lang)

    def forms(self, line: str) -> tuple[str, ...]:
        """The line in each of CASES. `raw` only loses invisible characters and odd spacing."""
        if not line.isprintable():
            line = _ODD_SPACE.sub(" ", line).translate(_INVISIBLE)
        line = unicodedata.normalize("NFC", line)
        normalised = self._normalizer.normalize(line) if _NEEDS_NORMALISING.search(line) else line
        tokenised = self._tokenizer.tokenize(normalised, escape=False, return_str=True)
        lower = tokenised.lower()
        return tuple(" ".join(form.split()) for form in (line, tokenised, lower, lower.translate(_PUNCTUATION)))

    def detokenise(self, line: str) -> str:
        return self._detokenizer.detokenize(line.split(), unescape=False)


text_rules = functools.cache(TextRules)


def all_forms(lang: str, lines: Sequence[str]) -> list[tuple[str, ...]]:
    return list(map(text_rules(lang).forms, lines))
