"""What a user gives a trained model: audio files, text files and whole sets, read and checked before it loads."""

import sys
from collections.abc import Sequence
from pathlib import Path

from espnet_dropdim.data.corpora.one_set import lists_a_set, read_folder, read_set
from espnet_dropdim.data.corpora.records import Source, Utterance
from espnet_dropdim.experiment.data_settings import DataSettings
from espnet_dropdim.experiment.trained import TrainedModel
from espnet_dropdim.scoring.pairs import read_side_by_side
from espnet_dropdim.support.errors import Problems, UserError
from espnet_dropdim.support.files import read_lines, read_table

LONG_SECONDS = 60


def read_audio_files(paths: Sequence[Path]) -> list[Utterance]:
    """Each file is one utterance."""
    from espnet_dropdim.data.audio import check_clip

    problems, utterances = Problems(), []
    for path in paths:
        with problems.collecting():
            utterances.append(Utterance("", str(path), audio=path, end=check_clip(path)))
    problems.raise_any()
    return utterances


def warn_of_long_audio(utterances: Sequence[Utterance]) -> None:
    for utterance in utterances:
        if (seconds := (utterance.end or 0) - utterance.start) > LONG_SECONDS:
            message = f"{utterance.origin} lasts {seconds:.0f} s, and the model has only learnt sentences"
            print(f"warning: {message}", file=sys.stderr)


def languages_of(first: TrainedModel, last: TrainedModel) -> tuple[str, str]:
    """They choose a set's files and columns. A model that does not know its own has the recipes' defaults."""
    return first.preparation.src_lang or DataSettings.src_lang, last.preparation.tgt_lang or DataSettings.tgt_lang


def _text_files(paths: Sequence[Path]) -> list[Utterance]:
    return [Utterance("", str(path), line) for path in paths for line in read_lines(path)]


def read_input(path: Path, trained: TrainedModel) -> list[Utterance]:
    """An argument of `infer`: a file, a folder that is one set, or for MT a folder of .txt files."""
    task, languages = trained.task, languages_of(trained, trained)
    if not path.is_dir():
        if task.speech:
            return read_audio_files([path])
        return _text_files([Path("/dev/stdin") if str(path) == "-" else path])
    if not task.speech and (texts := sorted(path.glob("[!.]*.[tT][xX][tT]"))):
        source = Source(path, *languages)
        if not (lists_a_set(path, source) or read_folder(path, source)):
            return _text_files(texts)
    return read_set(path, *languages, task.speech, task.translates)


def read_references(path: Path, utterances: Sequence[Utterance], data: Path) -> list[str]:
    """One for each utterance, from a line-aligned file or from a Kaldi table with the set's ids."""
    [lines], _ = read_side_by_side([path], [])
    ids = [utterance.id for utterance in utterances]
    first_words = [line.split()[0] for line in lines if line.strip()]
    if 2 * len(set(first_words) & set(ids)) > len(ids) and first_words != [line.strip() for line in lines]:
        table = read_table(path)
        if missing := [key for key in ids if key not in table]:
            raise UserError(f"{path} lacks {len(missing)} of the ids in {data}: {', '.join(missing[:5])}")
        return [table[key] for key in ids]

    further_references = any(line.strip() for line in lines[len(ids) :])
    further_inputs = any(own.audio or (own.transcript or "").strip() for own in utterances[len(lines) :])
    if further_references or further_inputs:
        raise UserError(f"{data} has {len(ids)} segments, but {path} has {len(lines)} lines")
    return (lines + [""] * len(ids))[: len(ids)]
