"""CMU's AN4: spelt words and numbers. It has no validation set, so whole speakers are split off."""

import re

from espnet_dropdim.data.corpora.records import Corpus, Download, Sets, Source, Utterance, find_audio


def _read_set(name: str, source: Source) -> list[Utterance]:
    paths = [source.root / f"etc/an4_{name}.{kind}" for kind in ("fileids", "transcription")]
    utterances = []
    for number, (file, line) in enumerate(zip(*source.aligned(paths), strict=True), 1):
        folder, _, stem = file.strip().rpartition("/")
        match = re.fullmatch(r"(?:<s>)?(.*?)(?:</s>)?\s*\((\S+)\)", line.strip())
        if not match or match[2] != stem:
            source.problems.add(f"{paths[1]}:{number}", f"expected `WORDS ({stem})`, as in {paths[0].name}")
            continue
        audio, speaker = find_audio(source.root / "wav" / folder / f"{stem}.wav"), folder.rpartition("/")[2]
        origin = f"{paths[0]}:{number}"
        utterances.append(Utterance(f"{speaker}-{stem}", origin, match[1], audio=audio, speaker=speaker, group=speaker))
    return utterances


def read(source: Source) -> Sets:
    return {name: _read_set(name, source) for name in ("train", "test")}


AN4 = Corpus(
    read,
    marker="etc/an4_train.fileids",
    archives=["an4*.tar.gz"],
    help="AN4 is at https://github.com/cmusphinx/an4. Give a clone or an archive of it, "
    "with etc/an4_{{train,test}}.{{fileids,transcription}} and the audio under wav/",
    download=Download(
        "https://github.com/cmusphinx/an4/archive/HEAD.tar.gz",
        [f"etc/an4_{name}.{kind}" for name in ("train", "test") for kind in ("fileids", "transcription")],
        "2fd8deb222874c12006587cceee6ad8858a4be5289e8c2de005b652f2713a8ea",
    ),
)
