"""`espnet-dropdim doctor`: what is installed and what a corpus holds, before hours are spent. It changes nothing."""

import importlib.metadata
import platform
import tempfile
from pathlib import Path

from espnet_dropdim.corpora import CORPORA
from espnet_dropdim.corpora.archives import unpack
from espnet_dropdim.corpora.check import read_and_check
from espnet_dropdim.corpora.locate import check_language, find_archives, find_root
from espnet_dropdim.corpora.records import Source
from espnet_dropdim.errors import UserError
from espnet_dropdim.recipe.plan import read_recipe, recipe_names

PACKAGES = ("espnet_dropdim", "espnet", "torch", "typeguard", "numpy", "sacrebleu")


def versions() -> str:
    packages = (f"{name} {importlib.metadata.version(name)}" for name in PACKAGES)
    return ", ".join([f"Python {platform.python_version()}", *packages])


def _languages(name: str, src: str | None, tgt: str | None) -> tuple[str, str]:
    _, data = read_recipe(next(recipe for recipe in recipe_names() if recipe.startswith(f"{name}/")))
    return src or data.src_lang, tgt or data.tgt_lang


def check_corpus(path: Path, src: str | None, tgt: str | None) -> bool:
    """Print the sets and problems of whichever corpus lies at `path`. Returns whether it is fit to use."""
    if not path.exists():
        raise UserError(f"--corpus {path} does not exist")
    known = {name: _languages(name, src, tgt) for name, corpus in CORPORA.items() if not corpus.generate}
    for name, langs in known.items():
        corpus = CORPORA[name]
        if corpus.marker and (root := find_root(corpus, path, *langs)):
            return _report(name, Source(root, *langs))
    for name, langs in known.items():
        check_language(CORPORA[name], path, *langs)
    archives = [a for name, langs in known.items() for a in find_archives(CORPORA[name], path, *langs)]
    if archives:
        with tempfile.TemporaryDirectory() as scratch:
            unpack(list(dict.fromkeys(archives)), Path(scratch))
            return check_corpus(Path(scratch), src, tgt)
    return _report("custom", Source(find_root(CORPORA["custom"], path, *langs) or path, *known["custom"]))


def _report(name: str, source: Source) -> bool:
    checked = read_and_check(CORPORA[name], source)
    print(f"{name} corpus in {source.root}")
    print(checked.report())
    problems = checked.problems + checked.audio_problems
    print(f"{len(problems) or 'no'} problem{'s' * (len(problems) != 1)}", *problems, sep="\n  ")
    return not problems
