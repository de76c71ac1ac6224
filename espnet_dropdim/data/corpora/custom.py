"""A user's own data: Kaldi folders, manifests or parallel text, as one set or as several."""

import re
from pathlib import Path

from espnet_dropdim.data.corpora.kaldi import is_kaldi_folder, read_kaldi
from espnet_dropdim.data.corpora.manifest import read_manifest
from espnet_dropdim.data.corpora.parallel_text import read_parallel_text
from espnet_dropdim.data.corpora.records import Corpus, Sets, Source, Utterance
from espnet_dropdim.support.errors import UserError

_SET_NAME = re.compile(r"train|dev|val|valid|validation|(news)?(test|tst|eval)([-_\d][\w-]*)?")
_MANIFEST_SUFFIXES = (".tsv", ".csv")

HELP = (
    "Give a TSV or CSV manifest (columns id, audio, start, end, transcript, translation), a Kaldi data folder, "
    "or a folder with a set named train and optionally dev and test, each as <set>.tsv, <set>.csv, "
    "a Kaldi folder <set>/, or parallel text <set>.{src} and <set>.{tgt} "
    "(--src_lang and --tgt_lang name the languages)"
)


def _is_table(path: Path) -> bool:
    return is_kaldi_folder(path) if path.is_dir() else path.suffix.lower() in _MANIFEST_SUFFIXES


def _language(path: Path) -> str | None:
    return path.name.lower().removesuffix(".gz").removesuffix(".txt").rpartition(".")[2] if path.is_file() else None


def _read_set(name: str, paths: list[Path], source: Source) -> list[Utterance] | None:
    """From the files and folders that bear a set's name. None where they are no set, as a folder of audio is not."""
    tables = [path for path in paths if _is_table(path)]
    sources, targets = (
        [path for path in paths if _language(path) == lang] for lang in (source.src_lang, source.tgt_lang)
    )
    found = ", ".join(path.name for path in paths)
    if len(tables) + len(sources) * len(targets) > 1:
        raise UserError(f"{source.root}: the set {name!r} is there more than once: {found}; name others like test_2024")
    if tables:
        return read_kaldi(tables[0], source) if tables[0].is_dir() else read_manifest(tables[0], source)
    if sources and targets:
        return read_parallel_text(name, sources + targets, source)
    if sources or targets:
        langs = f"{source.src_lang} and {source.tgt_lang}"
        raise UserError(f"{source.root}: has {found}, but not both of {langs}; set --src_lang and --tgt_lang")
    return None


def read(source: Source) -> Sets:
    root = source.root
    if root.is_file():
        return {"train": read_manifest(root, source)}
    groups: dict[str, list[Path]] = {}
    entries = source.listing(root)
    for path in entries:
        groups.setdefault(path.name.split(".")[0].lower(), []).append(path)
    named = {name: paths for name, paths in groups.items() if _SET_NAME.fullmatch(name)}
    if not named and (root / "wav.scp").exists():
        return {"train": read_kaldi(root, source)}
    found = {name: _read_set(name, paths, source) for name, paths in (named or groups).items()}
    sets = {name: utterances for name, utterances in found.items() if utterances is not None}
    if not named and len(sets) == 1:  # one set, under any name
        return {"train": sets.popitem()[1]}
    if "train" not in sets:
        listed = ", ".join(path.name for path in entries[:12]) or "nothing"
        raise UserError(
            f"{root}: found no training set among: {listed}. {HELP.format(src=source.src_lang, tgt=source.tgt_lang)}"
        )
    others = (path for name, paths in groups.items() if name not in sets for path in paths)
    source.ignored = [
        path for path in others if _is_table(path) or _language(path) in (source.src_lang, source.tgt_lang)
    ]
    validation = [name for name in ("dev", "valid", "validation", "val") if name in sets]
    return {"dev" if [name] == validation[:1] else name: utterances for name, utterances in sets.items()}


CUSTOM = Corpus(read, marker="", help=HELP)
