"""The paper's text rules: Moses' punctuation rules and tokeniser, lower case, and punctuation removal."""

# An exported model's README quotes this file, so it imports nothing of this package.

import functools
import re
import string
import unicodedata

from sacremoses import MosesPunctNormalizer, MosesTokenizer

JOINERS = "\u200c\u200d"  # invisible, but part of Persian and Indic spelling
ODD_SPACE = re.compile(r"[^\S \xa0]")  # Moses has rules of its own for the no-break space
NEEDS_NORMALISING = re.compile(r"[^\w ,.?!'-]|''|  ")  # none of Moses' punctuation rules matches without one of these


def is_invisible(character: str) -> bool:
    return unicodedata.category(character) in ("Cc", "Cf") and character not in JOINERS


@functools.cache
def is_punctuation(character: str) -> bool:
    return character != "'" and (character in string.punctuation or unicodedata.category(character)[0] == "P")


class MosesRules:
    """Moses cuts a word at each letter of a script that it does not know. With `all_scripts`, such words stay whole."""

    def __init__(self, lang: str, all_scripts: bool) -> None:
        self.normalizer = MosesPunctNormalizer(lang)
        self.tokenizer = tokenizer = MosesTokenizer(lang)
        # Moses would also cut a word at each combining mark (Yoruba, Tamil, Thai) and at each joiner.
        characters = map(chr, range(0x300, 0x20000 if all_scripts else 0x10000))
        marks = "".join(character for character in characters if unicodedata.category(character)[0] == "M")
        pattern, padded = tokenizer.PAD_NOT_ISALNUM
        pattern = getattr(pattern, "pattern", pattern).replace("[^", f"[^{marks}{JOINERS}", 1)
        if all_scripts:
            pattern = r"(?![^\W_])" + pattern
        tokenizer.PAD_NOT_ISALNUM = re.compile(pattern), padded
        # These two build a set of thousands of letters on every call.
        tokenizer.islower = functools.cache(tokenizer.islower)
        tokenizer.isanyalpha = functools.cache(tokenizer.isanyalpha)

    def forms(self, line: str) -> dict[str, str]:
        """The line tokenised (tc), then in lower case (lc), then without punctuation but apostrophes (lc.rm)."""
        if not line.isprintable():
            line = "".join(character for character in ODD_SPACE.sub(" ", line) if not is_invisible(character))
        line = unicodedata.normalize("NFC", line)
        if NEEDS_NORMALISING.search(line):
            line = self.normalizer.normalize(line)
        tokenised = " ".join(self.tokenizer.tokenize(line, escape=False))
        lower = tokenised.lower()
        bare = "".join(character for character in lower if not is_punctuation(character))
        return {"tc": tokenised, "lc": lower, "lc.rm": " ".join(bare.split())}
