"""Mboshi speech with French translations (Godard et al. 2018).

Its `dev` set is the one that is reported, so a validation set is split off `train`.
"""

from pathlib import Path

from espnet_dropdim.data.corpora.records import Corpus, Download, Sets, Source, Utterance, find_audio


def _read_set(folder: Path, source: Source) -> list[Utterance]:
    utterances = []
    for path in source.listing(folder):
        if path.suffix == ".mb":
            mboshi, french = (" ".join(source.lines(file) or []) for file in (path, path.with_suffix(".fr")))
            audio = find_audio(path.with_suffix(".wav"))
            utterances.append(Utterance(path.stem, str(path), mboshi, french, audio, speaker=path.stem.split("_")[0]))
    return utterances


def read(source: Source) -> Sets:
    return {name: _read_set(source.root / "full_corpus_newsplit" / name, source) for name in ("train", "dev")}


MBOSHI = Corpus(
    read,
    marker="full_corpus_newsplit/train/*.{tgt}",
    valid="valid",
    archives=["mboshi*.tar.gz"],
    help="The Mboshi-French corpus is at https://github.com/besacier/mboshi-french-parallel-corpus. Give a clone or an "
    "archive of it, with full_corpus_newsplit/{{train,dev}}/<id>.{{wav,mb,fr}}",
    download=Download(
        "https://github.com/besacier/mboshi-french-parallel-corpus/archive/HEAD.tar.gz",
        [f"full_corpus_newsplit/{name}/*.{lang}" for name in ("train", "dev") for lang in ("mb", "fr")],
        "a2941f2690d5ea97ebb9adca69c6877cda259f1a6761ca433e87a25dfc5534a8",
    ),
)
