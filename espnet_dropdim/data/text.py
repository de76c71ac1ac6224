"""The forms in which a model reads and writes text: as the user wrote it (`raw`), or after Moses' rules."""

import functools
import inspect
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from espnet_dropdim.data.languages import base_language

if TYPE_CHECKING:
    from espnet_dropdim.data.moses import MosesRules

CASES = ("raw", "tc", "lc", "lc.rm")
CASED = ("raw", "tc")  # those that keep capitals

# Data folders and models record the version of the rules that made their text. Version 1 gives Moses the language code
# as the user spelt it, and cuts the words of scripts that Moses does not know.
RULES_VERSION = 2


def raw_form(line: str) -> str:
    """The text in NFC, without control characters and byte order marks, and with one plain space between words."""
    # No subword may hold a no-break space, since ESPnet strips every kind of space from its token list.
    words = (re.sub(r"[\x00-\x1f\x7f-\x9f\ufeff]", "", word) for word in line.split())
    return unicodedata.normalize("NFC", " ".join(filter(None, words)))


@functools.cache
def moses_settings(lang: str, version: int) -> tuple[str, bool]:
    """The arguments of MosesRules. A language that Moses has rules for gets exactly those."""
    from sacremoses.corpus import NonbreakingPrefixes

    if version == 1:
        return lang, False
    lang = base_language(lang)
    return lang, lang not in NonbreakingPrefixes().available_langs


@functools.cache
def _moses_rules(lang: str, version: int) -> "MosesRules":
    from espnet_dropdim.data.moses import MosesRules

    return MosesRules(*moses_settings(lang, version))


def _detokenise(line: str, lang: str, unescape: bool = False) -> str:
    from sacremoses import MosesDetokenizer

    return MosesDetokenizer(lang).detokenize(line.split(), unescape=unescape)


@dataclass(frozen=True)
class TextForm:
    """How one side of a model, its source or its target, is written."""

    lang: str
    case: str
    version: int = RULES_VERSION

    def prepare(self, line: str) -> str:
        """From a user's text to what the model reads."""
        if self.case == "raw":
            return raw_form(line)
        return _moses_rules(self.lang, self.version).forms(line)[self.case]

    def as_python(self) -> str:
        """The source of a function `prepare(line)` that does as this one's, for use without this package."""
        if self.case == "raw":
            return f"import re\nimport unicodedata\n\n\n{inspect.getsource(raw_form)}\n\nprepare = raw_form"

        from espnet_dropdim.data import moses

        source = inspect.getsource(moses)
        lang, all_scripts = moses_settings(self.lang, self.version)
        return (
            f"{source[source.index('import functools') :]}\n\n"
            f"RULES = MosesRules({lang!r}, all_scripts={all_scripts})\n\n\n"
            f"def prepare(line: str) -> str:\n    return RULES.forms(line)[{self.case!r}]"
        )

    def readable(self, line: str) -> str:
        """From what the model writes to a user's text."""
        if self.case == "raw":
            return raw_form(line)
        lang, _ = moses_settings(self.lang, self.version)
        return _detokenise(line, lang)


def all_forms(lang: str, lines: Sequence[str]) -> list[tuple[str, ...]]:
    """Each line in each of CASES."""
    rules = _moses_rules(lang, RULES_VERSION)
    return [(raw_form(line), *rules.forms(line).values()) for line in lines]


def undo_moses(line: str, lang: str) -> str:
    """A line of a stock recipe's text.tc, text.lc or text.lc.rm as ordinary text: `It &apos;s .` gives `It's.`"""
    return _detokenise(line, base_language(lang), unescape=True)
