"""How large a run's data is, before it has features: from the corpus, or as its publishers give it."""

import random
from dataclasses import dataclass
from pathlib import Path

from espnet_dropdim.recipe.layout import Layout
from espnet_dropdim.recipe.run import Run
from espnet_dropdim.recipe.runner import run_stages
from espnet_dropdim.recipe.stages.table import STAGES
from espnet_dropdim.recipe.steps import Steps
from espnet_dropdim.support.files import read_lines, read_table, working_in
from espnet_dropdim.tasks import StageNumber

FRAMES_PER_SECOND = 100
SUBWORDS_PER_WORD = 1.3  # assumed
WHOLE_CORPUS_BYTES = 5 * 10**9  # less than this at --corpus is not the published corpus

Lengths = list[tuple[int, int]]  # of each utterance: its input in frames or tokens, and its target in tokens


@dataclass(frozen=True)
class Published:
    name: str
    train: int  # utterances
    valid: int
    test: int
    seconds: float  # of the mean utterance
    words: float


PUBLISHED = {
    "must_c": Published("MuST-C v1 En-De", 229_703, 1_423, 2_641, seconds=6.3, words=18.4),
    "libri_trans": Published("Augmented LibriSpeech", 2 * 47_271, 1_071, 2_048, seconds=7.6, words=20.3),
}


@dataclass(frozen=True)
class Workload:
    train: Lengths
    valid: Lengths
    decoded: Lengths  # the validation and test sets
    vocabulary: int


@dataclass(frozen=True)
class Speed:
    """What a workload takes, in seconds."""

    epoch: float  # with its validation and its checkpoint
    decoding: float  # of the validation and test sets


def _bytes_at(path: Path) -> int:
    """Counts no further than it has to."""
    total = 0
    for file in path.rglob("*") if path.is_dir() else [path]:
        total += file.stat().st_size if file.is_file() else 0
        if total >= WHOLE_CORPUS_BYTES:
            break
    return total


def published_sizes(run: Run, absent_too: bool = True) -> Published | None:
    """They stand in for a corpus that is too large to read at once, or with `absent_too` for one that is not here."""
    if run.corpus_name not in PUBLISHED or Layout(run).read_record():
        return None
    if run.corpus_path is None or not run.corpus_path.exists():
        return PUBLISHED[run.corpus_name] if absent_too else None
    return PUBLISHED[run.corpus_name] if _bytes_at(run.corpus_path) >= WHOLE_CORPUS_BYTES else None


def segment_seconds(folder: Path) -> dict[str, float]:
    """Of a data folder's utterances, each at its speed."""
    speeds = read_table(folder / "utt2speed") if (folder / "utt2speed").exists() else {}
    rows = ((key, *row.split()) for key, row in read_table(folder / "segments").items())
    return {key: (float(end) - float(start)) / float(speeds.get(key, 1)) for key, _, start, end in rows}


def _assumed_workload(run: Run, sizes: Published) -> Workload:
    """Lengths are spread round the published means by a gamma distribution."""
    rng, tokens = random.Random(0), sizes.words * SUBWORDS_PER_WORD
    inputs = sizes.seconds * FRAMES_PER_SECOND if run.task.speech else tokens

    def lengths(count: float) -> Lengths:
        scales = (min(max(rng.gammavariate(2, 0.5), 0.1), 4.5) for _ in range(max(1, round(count))))
        return [(round(inputs * scale), round(tokens * scale)) for scale in scales]

    copies = len(run.data.speed_perturb_factors) if run.task.speech else 1
    train = lengths(sizes.train * run.data.train_share * copies)
    return Workload(train, lengths(sizes.valid), lengths(sizes.valid + sizes.test), run.data.nbpe)


def _prepare_text(layout: Layout) -> None:
    """Stages 1, 2 and 5, whose files the study then uses."""
    run = layout.run
    run_stages(run, StageNumber.DATA, StageNumber.PERTURB)
    [vocabulary] = [STAGES[name] for name in run.task.stages if STAGES[name].number == StageNumber.TOKENS]
    with working_in(run.workdir), Steps() as steps:
        vocabulary.run(layout, steps, wait=True)


def _lengths(layout: Layout, name: str) -> Lengths:
    """A set without references has targets of length 0."""
    from espnet_dropdim.data.subwords import load_bpe

    task = layout.run.task
    cut = str.split if task.streams else load_bpe(layout.tokens / "bpe.model").encode

    def count_tokens(path: Path) -> dict[str, int]:
        return {key: len(cut(line)) for key, line in read_table(path).items()} if path.exists() else {}

    if task.speech:
        inputs = {key: round(FRAMES_PER_SECOND * time) for key, time in segment_seconds(layout.data(name)).items()}
    else:
        inputs = count_tokens(layout.data(name) / layout.source_text)
    targets = count_tokens(layout.references(name))
    return [(length, targets.get(key, 0)) for key, length in inputs.items()]


def find_workload(run: Run) -> Workload:
    if sizes := published_sizes(run):
        return _assumed_workload(run, sizes)
    layout = Layout(run)
    _prepare_text(layout)

    def learnt_from(name: str) -> Lengths:
        least, most = (run.data.min_frames, run.data.max_frames) if run.task.speech else (0, float("inf"))
        return [pair for pair in _lengths(layout, name) if least <= pair[0] <= most]

    return Workload(
        train=learnt_from(layout.training_set),
        valid=learnt_from(layout.valid_set),
        decoded=[pair for name in layout.decoded_sets for pair in _lengths(layout, name)],
        vocabulary=len(read_lines(layout.tokens / "tokens.txt")),
    )
