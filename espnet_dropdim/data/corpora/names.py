"""What the name of a file says: its language, and whether it may be data."""

import re
from collections.abc import Sequence
from pathlib import Path

from espnet_dropdim.data.corpora.records import Source, is_audio
from espnet_dropdim.data.languages import base_language

_NOT_DATA = re.compile(r"(readme|licen[cs]e|copying|citation|changelog|makefile)\b.*|.*\.(md|pdf|py|sh|pl|log|png|jpg)")


def words(name: str) -> list[str]:
    return re.split(r"[._ -]", name.lower())


def may_be_data(path: Path) -> bool:
    """Whether a file that was not used is worth telling the user of."""
    return path.is_file() and not is_audio(path) and not _NOT_DATA.fullmatch(path.name.lower())


def language_label(path: Path) -> str:
    """`en` for train.en, train.en.txt and train.en.gz."""
    return path.name.lower().removesuffix(".gz").removesuffix(".txt").rpartition(".")[2]


def _is_language(label: str, lang: str, other_lang: str) -> bool:
    """Whether a label is another spelling of `lang`. Not so `pt`, where the two sides are pt-BR and pt-PT."""
    if base_language(label) != base_language(lang):
        return False
    return base_language(lang) != base_language(other_lang) or lang == other_lang


def in_languages(paths: Sequence[Path], source: Source) -> dict[str, list[Path]]:
    """The files of the transcript's language and of the translation's, for each that has any.

    The code as the user spelt it comes first. Without such a file, any spelling counts: `spa` for `es`.
    """
    src, tgt = source.src_lang, source.tgt_lang
    found = {}
    for side, lang, other_lang in (("transcript", src, tgt), ("translation", tgt, src)):
        exact = [path for path in paths if language_label(path) == lang.lower()]
        respelt = [path for path in paths if not exact and _is_language(language_label(path), lang, other_lang)]
        if exact or respelt:
            found[side] = exact or respelt
    return found
