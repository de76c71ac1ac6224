"""MuST-C v1, v1.2 and v2: whole talks, a YAML list of segments, and line-aligned text."""

import functools
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path

import yaml

from espnet_dropdim.data.corpora.records import Corpus, Sets, Source, Utterance, find_audio, seconds


def _segments(path: Path, source: Source) -> Iterator[tuple[int, dict[str, str]]]:
    """(line, fields) of each entry. Reading the parser's events takes a tenth of the time and memory of loading."""
    text = "\n".join(source.lines(path) or [])
    scalars: list[str] = []
    line = 0
    try:
        for event in yaml.parse(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader)):
            if isinstance(event, yaml.ScalarEvent):
                scalars.append(event.value)
            elif isinstance(event, yaml.MappingStartEvent):
                scalars, line = [], event.start_mark.line + 1 if event.start_mark else 0
            elif isinstance(event, yaml.MappingEndEvent):
                yield line, dict(zip(scalars[::2], scalars[1::2], strict=False))
    except yaml.YAMLError as error:
        source.problems.add(f"{path}:{max(line, 1)}", f"not valid YAML from here on: {' '.join(str(error).split())}")


def read_segments(index: Path, audio_folder: Path, source: Source) -> list[Utterance]:
    """The utterances of a YAML list of segments, without their text."""

    @functools.cache
    def talk(wav: str) -> tuple[Path, str]:
        """Its audio, and a name that sorts by its number."""
        name = re.sub(r"\d+", lambda number: number[0].zfill(5), "_".join(Path(wav).stem.split()))
        audio = find_audio(audio_folder / wav)
        return audio if audio.exists() else find_audio(audio_folder / Path(wav).name), name

    utterances = []
    counts: Counter[str] = Counter()
    for line, fields in _segments(index, source):
        origin = f"{index}:{line}"
        if not fields.get("wav"):
            source.problems.add(origin, "the entry has no `wav`")
        audio, name = talk(fields.get("wav") or "unnamed")
        start, duration = (seconds(fields.get(key), key, origin, source.problems) for key in ("offset", "duration"))
        counts[name] += 1
        key, speaker = f"{name}_{counts[name]:04d}", fields.get("speaker_id", name)
        utterances.append(Utterance(key, origin, audio=audio, start=start, end=start + duration, speaker=speaker))
    return utterances


def add_text(utterances: list[Utterance], index: Path, files: Mapping[str, Path], source: Source) -> None:
    """`files` has the transcript's file, the translation's, or both. Their lines follow the entries of `index`."""
    for side, lines in zip(files, source.aligned(list(files.values()), (index, len(utterances))), strict=False):
        for utterance, line in zip(utterances, lines, strict=True):
            setattr(utterance, side, line)


def _read_set(folder: Path, source: Source) -> list[Utterance]:
    index = folder / "txt" / f"{folder.name}.yaml"
    utterances = read_segments(index, folder / "wav", source)
    langs = {"transcript": source.src_lang, "translation": source.tgt_lang}
    add_text(utterances, index, {side: index.with_suffix(f".{lang}") for side, lang in langs.items()}, source)
    return utterances


def read(source: Source) -> Sets:
    data = source.root / "data"
    names = ["train", "dev", "tst-COMMON", *(path.name for path in source.listing(data) if path.name == "tst-HE")]
    return {name: _read_set(data / name, source) for name in names}


MUST_C = Corpus(
    read,
    marker="data/train/txt/train.{tgt}",
    archives=["MUSTC*{src}-{tgt}*.tar.gz"],
    language_pairs=True,
    help="MuST-C is FBK's (https://mt.fbk.eu/must-c) and is no longer reliably downloadable, so bring your own copy: "
    "MUSTC_v*_{src}-{tgt}.tar.gz, or the folder {src}-{tgt}/ with data/{{train,dev,tst-COMMON}}/, "
    "each holding wav/ted_N.wav and txt/<set>.{{yaml,{src},{tgt}}}",
)
