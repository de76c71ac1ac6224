"""Augmented LibriSpeech, English to French."""

from dataclasses import replace
from pathlib import Path

from espnet_dropdim.data.corpora.records import Corpus, Sets, Source, Utterance, find_audio


def _read_set(folder: Path, source: Source) -> list[Utterance]:
    """Training holds each utterance twice, once per translation. Only the human one is scored."""
    index, name = folder / "alignments.meta", folder.name
    rows = [(number, line.split("\t")) for number, line in enumerate(source.lines(index) or [], 1) if line.strip()][1:]
    files = [f"{name}.en", f"{name}.fr", *([f"{name}_gtranslate.fr"] if name == "train" else [])]
    texts = source.aligned([folder / file for file in files], (index, len(rows)))
    utterances = []
    for (number, fields), english, french, *machine in zip(rows, *texts, strict=True):
        if len(fields) < 5:
            source.problems.add(f"{index}:{number}", "expected the audio id in the fifth tab-separated column")
            continue
        key = fields[4].strip()
        audio = find_audio(folder / "audiofiles" / f"{key}.wav")
        utterance = Utterance(key, f"{index}:{number}", english, french, audio, speaker=key.split("-")[0])
        utterances += [utterance, *(replace(utterance, id=f"{key}.gtranslate", translation=text) for text in machine)]
    return utterances


def read(source: Source) -> Sets:
    return {name: _read_set(source.root / name, source) for name in ("train", "dev", "test")}


LIBRI_TRANS = Corpus(
    read,
    marker="train/train_gtranslate.{tgt}",
    archives=["train_100h.zip", "dev.zip", "test.zip"],
    language_pairs=True,
    help="Augmented LibriSpeech (English to French) is at https://zenodo.org/records/6482585. Give the folder "
    "that holds train_100h.zip, dev.zip and test.zip, or their unpacked folders train/, dev/ and test/, each with "
    "audiofiles/<id>.wav, alignments.meta, <set>.en, <set>.fr and <set>_gtranslate.fr",
)
