"""Data that release 0.2.0 read wrongly: no new training may use it, and the experiments that did go on.

That release took the lengths of piped files from their headers, missed some manifests' times, took some Kaldi folders'
translations for transcripts, and started segments of Ogg and MP3 files at the wrong sample.
"""

import unicodedata
from pathlib import Path

from espnet_dropdim.data.corpora.check import read_and_check
from espnet_dropdim.data.corpora.locate import find_root
from espnet_dropdim.data.corpora.records import Source, Utterance
from espnet_dropdim.recipe.layout import Layout
from espnet_dropdim.support.config import Config
from espnet_dropdim.support.errors import UserError
from espnet_dropdim.support.files import digest, read_json, read_table, write_json
from espnet_dropdim.support.progress import log

READER_VERSION = 2  # in corpus.json, which had none in 0.2.0
DECODER_FILE = "decoder"  # in a folder of features, which had none in 0.2.0
_SAME_TIME = 0.2  # seconds. Decoders differ over the padding of a lossy file


def _letters(text: str) -> str:
    return "".join(filter(str.isalnum, unicodedata.normalize("NFC", text).lower()))


def _first_difference(data: Path, src_lang: str, today: dict[str, Utterance]) -> str | None:
    """Between a stored data folder and how its utterances are read today."""
    segments, transcripts = (
        read_table(path) if path.exists() else {} for path in (data / "segments", data / f"text.raw.{src_lang}")
    )
    for key, segment in segments.items():
        stored_end, end = float(segment.split()[2]), today[key].end if key in today else None
        if end is not None and abs(stored_end - end) > _SAME_TIME:
            return f"{key} ends at {stored_end:.2f} s, and should end at {end:.2f} s"
    for key, transcript in transcripts.items():
        if key in today and _letters(transcript) != _letters(today[key].transcript or ""):
            return f"{key} has {transcript!r} as its transcript"
    return None


def _corpus_root(layout: Layout, record: Config) -> Path | None:
    run = layout.run
    path = Path(record["path"])
    if record["archives"]:
        path = run.workdir / "downloads" / "_".join(path.name.split())
    return find_root(layout.corpus, path, run.data.src_lang, run.data.tgt_lang) if path.exists() else None


def _compare_with_corpus(layout: Layout, sets: list[str], root: Path) -> str | None:
    run = layout.run
    source = Source(root, run.data.src_lang, run.data.tgt_lang, run.task.translates)
    try:
        checked = read_and_check(layout.corpus, source, run.machine.nj)
    except UserError:  # over its sets, not over what they hold
        return None
    if lost_times := [problem for problem in checked.audio_problems if "neither has an end" in problem]:
        return lost_times[0]
    for name in sets:
        # An id may be in several sets, and a validation set that was split off train may now be part of it.
        today = {u.id: u for own in ("train", "dev", name) for u in checked.sets.get(own, [])}
        if difference := _first_difference(layout.data(name), run.data.src_lang, today):
            return difference
    return None


def in_corpus(layout: Layout) -> str | None:
    """What is wrong in a user's own corpus, as stage 1 stored it. The corpus is read again for this only once."""
    record = layout.read_record()
    if not record or "reader" in record or layout.run.corpus_name != "custom" or layout.corpus.streams:
        return None
    memo, key = layout.record_folder.with_name("misread.json"), digest(record)
    if (stored := read_json(memo)) and stored["corpus"] == key:
        return stored["fault"]
    if not (root := _corpus_root(layout, record)):
        return None
    fault = _compare_with_corpus(layout, record["sets"], root)
    write_json(memo, {"corpus": key, "fault": fault})
    return fault


def in_features(layout: Layout, name: str) -> str | None:
    """What is wrong in the stored features of a set."""
    if (layout.features(name) / DECODER_FILE).exists() or not layout.features(name).exists():
        return None
    paths = read_table(layout.data(name) / "wav.scp")
    compressed = {recording for recording, path in paths.items() if path.lower().endswith((".ogg", ".oga", ".mp3"))}
    if not compressed:
        return None
    for segment in read_table(layout.data(name) / "segments").values():
        recording, start, _ = segment.split()
        if recording in compressed and float(start) > 0:
            return f"the segments of {Path(paths[recording]).name} may not start at the right sample"
    return None


def has_experiments(layout: Layout) -> bool:
    """Where none rests on the work folder's data, what is wrong in it is made again unasked."""
    return any(layout.run.workdir.glob("exp/*/*.pth"))


def check_before_training(layout: Layout, begun: bool) -> None:
    """Refuses to begin a training on such data. One that has begun is only warned."""
    faults = {layout.record_folder: in_corpus(layout)}
    if layout.run.task.speech:
        faults |= {
            layout.features(name): in_features(layout, name) for name in [layout.training_set, *layout.decoded_sets]
        }
    folders = [folder for folder, fault in faults.items() if fault]
    if not folders:
        return
    message = f"release 0.2.0 prepared this data wrongly: {faults[folders[0]]}"
    if not begun:
        raise UserError(
            f"{message}. Train in another --workdir, or remove {' and '.join(map(str, folders))} "
            "and run from stage 1; the experiments that were trained on the old data must then be trained again"
        )
    log.info("warning: %s. This experiment goes on with it; train again in another --workdir", message)
