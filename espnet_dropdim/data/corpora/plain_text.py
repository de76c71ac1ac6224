"""Text for language models: a line is an utterance, blank ones too, and its words are taken as they stand."""

import re
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

from espnet_dropdim.data.corpora.demo import DEMO
from espnet_dropdim.data.corpora.names import may_be_data
from espnet_dropdim.data.corpora.records import Corpus, Sets, Source, Utterance
from espnet_dropdim.support.errors import UserError

_SETS = {"train": "train", "valid": "valid", "validation": "valid", "val": "valid", "dev": "valid", "test": "test"}
HELD_OUT_SHARE, MOST_HELD_OUT = 0.05, 5000

HELP = (
    "Give one text file, or a folder with a file each for train and optionally valid (or dev) and test, "
    "named like train.txt or wiki.train.tokens"
)


def _lines(name: str, path: Path, source: Source, keep_blank: bool) -> list[Utterance]:
    numbered = enumerate(source.lines(path) or [], 1)
    kept = [(number, " ".join(line.split())) for number, line in numbered if keep_blank or line.strip()]
    return [Utterance(f"{name}_{row:09d}", f"{path}:{number}", line) for row, (number, line) in enumerate(kept, 1)]


def _read_named(files: Mapping[str, str], source: Source) -> Sets:
    return {name: _lines(name, source.root / file, source, True) for name, file in files.items()}


def _find_sets(source: Source) -> dict[str, Path]:
    if source.root.is_file():
        return {"train": source.root}
    files = [path for path in source.listing(source.root) if path.is_file()]
    found: dict[str, list[Path]] = {}
    for path in files:
        for name in {_SETS[word] for word in re.split(r"[._ -]", path.name.lower()) if word in _SETS}:
            found.setdefault(name, []).append(path)
    for name, paths in found.items():
        chosen = [path for path in paths if source.src_lang in path.name.lower().split(".")] or paths
        if len(chosen) > 1:
            raise UserError(
                f"{source.root}: the set {name!r} is there more than once: {', '.join(p.name for p in chosen)}"
            )
        found[name] = chosen
    if not found and len(files) == 1:
        return {"train": files[0]}
    if "train" not in found:
        raise UserError(f"{source.root}: found no training set among: {', '.join(p.name for p in files[:12])}. {HELP}")
    source.ignored = [path for path in files if may_be_data(path) and [path] not in found.values()]
    return {name: paths[0] for name, paths in found.items()}


def _read_custom(source: Source) -> Sets:
    """Blank lines are left out. A set that is missing is cut from the end of train, which keeps both in one piece."""
    sets = {name: _lines(name, path, source, False) for name, path in _find_sets(source).items()}
    size = max(1, min(round(HELD_OUT_SHARE * len(sets["train"])), MOST_HELD_OUT))
    for name in ("test", "valid"):
        if name not in sets and not source.problems:
            if len(sets["train"]) <= size:
                raise UserError(f"{source.root}: there are too few lines to split a {name} set off")
            sets["train"], sets[name] = sets["train"][:-size], sets["train"][-size:]
    return {name: sets[name] for name in ("train", "valid", "test") if name in sets}


def _published(pattern: str, archive: str, help: str) -> Corpus:
    files = {name: pattern.format(name) for name in ("train", "valid", "test")}
    return Corpus(partial(_read_named, files), files["train"], help, "valid", [archive], streams=True)


_DEMO_FILES = {
    name: f"data/{f}/txt/{f}.en" for name, f in (("train", "train"), ("valid", "dev"), ("test", "tst-COMMON"))
}

TEXT_CORPORA = {
    "ptb": _published(
        "ptb.{}.txt",
        "ptb*.tar.gz",
        "The Penn Treebank in Mikolov's preparation is ptb.{{train,valid,test}}.txt, as in his simple-examples.tgz",
    ),
    "wikitext2": _published(
        "wiki.{}.tokens", "wikitext-2*", "WikiText-2 is wiki.{{train,valid,test}}.tokens, as in wikitext-2-v1.zip"
    ),
    "demo": replace(DEMO, read=partial(_read_named, _DEMO_FILES), valid="valid", language_pairs=False, streams=True),
    "custom": Corpus(_read_custom, "", HELP, "valid", streams=True),
}
