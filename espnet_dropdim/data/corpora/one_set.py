"""One set, in any form that we read: a manifest, a Kaldi folder, an IWSLT set, a folder of clips, or text."""

from collections import Counter
from pathlib import Path

from espnet_dropdim.data.corpora.check import check_ids
from espnet_dropdim.data.corpora.check_audio import check_times, measure_all
from espnet_dropdim.data.corpora.iwslt import YAML_SUFFIXES, read_iwslt, segment_lists
from espnet_dropdim.data.corpora.kaldi import is_kaldi_folder, read_kaldi
from espnet_dropdim.data.corpora.manifest import is_manifest, read_manifest
from espnet_dropdim.data.corpora.names import in_languages
from espnet_dropdim.data.corpora.parallel_text import read_parallel_text
from espnet_dropdim.data.corpora.records import Source, Utterance, is_audio
from espnet_dropdim.support.errors import Problems, UserError


def lists_a_set(path: Path, source: Source) -> bool:
    """Whether a file or folder lists a set's utterances."""
    if path.is_dir():
        return is_kaldi_folder(path) or bool(segment_lists(path))
    return is_manifest(path, source)


def read_listed_set(path: Path, source: Source) -> list[Utterance]:
    """Reads what `lists_a_set` accepts."""
    if not path.is_dir():
        return read_manifest(path, source)
    if is_kaldi_folder(path):
        return read_kaldi(path, source)
    index, *others = segment_lists(path)
    if others:
        raise UserError(f"{path}/txt has several lists of segments; name the one to use {path.name}.yaml")
    return read_iwslt(index, source)


def _clips(paths: list[Path], folder: Path) -> list[Utterance]:
    """An id is the path within the folder, without its suffix unless two files differ only in that."""
    stems = Counter(path.with_suffix("") for path in paths)
    utterances = []
    for path in paths:
        name = (path if stems[path.with_suffix("")] > 1 else path.with_suffix("")).relative_to(folder)
        utterances.append(Utterance("_".join(str(name).split()), str(path), audio=path))
    return utterances


def read_folder(folder: Path, source: Source) -> list[Utterance] | None:
    """A folder that is one set: by its only manifest, its parallel text, or else its clips, sorted by name."""
    entries = source.listing(folder)
    manifests = [path for path in entries if is_manifest(path, source)]
    if len(manifests) > 1:
        raise UserError(f"{folder} holds several manifests; give one of: {', '.join(p.name for p in manifests)}")
    if manifests:
        return read_manifest(manifests[0], source)
    if clips := sorted(path for path in folder.rglob("[!.]*") if is_audio(path) and path.is_file()):
        return _clips(clips, folder)
    texts = in_languages([path for path in entries if path.is_file()], source)
    if "transcript" in texts and all(len(paths) == 1 for paths in texts.values()):
        return read_parallel_text("_".join(folder.name.split()), [paths[0] for paths in texts.values()], source)
    return None


def _refuse_a_whole_corpus(folder: Path, source: Source) -> None:
    """Its recordings would be taken for clips, without their segments. MuST-C's sets lie in en-de/data/."""
    if any(is_manifest(path, source) for path in source.listing(folder)):
        return
    below = [path for pattern in ("*/", "*/*/", "*/*/*/") for path in sorted(folder.glob(pattern))]
    if sets := [str(path) for path in below if lists_a_set(path, source)]:
        raise UserError(f"{folder} is not one set, but holds some; give one of: {', '.join(sets[:10])}")


def _read_any(path: Path, source: Source) -> list[Utterance] | None:
    if lists_a_set(path, source):
        return read_listed_set(path, source)
    if path.is_dir():
        _refuse_a_whole_corpus(path, source)
        return read_folder(path, source)
    if path.suffix.lower() in YAML_SUFFIXES:
        return read_iwslt(path, source)
    if is_audio(path):
        return _clips([path], path.parent)
    return [Utterance(f"{n:08d}", f"{path}:{n}", line) for n, line in enumerate(source.lines(path) or [], 1)]


def read_set(
    path: Path, src_lang: str, tgt_lang: str, speech: bool, translates: bool, jobs: int = 1
) -> list[Utterance]:
    """The checked utterances at `path`, in its own order, for a model that takes `speech` or else text.

    Each has that input: `audio` with its `start` and `end`, or `transcript`. A reference that the set lacks is None
    throughout. A text file gives an utterance for every line, blank ones too. All problems are raised as one UserError.
    """
    if not path.exists():
        raise UserError(f"{path} does not exist")
    source = Source(path, src_lang, tgt_lang, translates)
    utterances = _read_any(path, source) or []
    check_ids(utterances, source.problems)
    if speech:
        measure_all(utterances, source, jobs)
        check_times({"set": utterances}, source)
    Problems(source.problems + (source.audio_problems if speech else [])).raise_any()
    if not utterances:
        raise UserError(f"{path}: found no manifest, Kaldi folder, IWSLT set, audio or text with an utterance in it")
    if (utterances[0].audio if speech else utterances[0].transcript) is None:
        raise UserError(f"{path} has no {'audio' if speech else f'text in {src_lang}'}, which the model needs")
    return utterances
