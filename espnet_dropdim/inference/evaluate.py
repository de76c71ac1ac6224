"""Decoding a whole set with a finished model, or with a cascade of ASR and MT, and scoring it as stage 13 would."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from espnet_dropdim.data.corpora.one_set import read_set
from espnet_dropdim.data.corpora.records import Utterance
from espnet_dropdim.data.languages import base_language
from espnet_dropdim.data.text import raw_form
from espnet_dropdim.experiment.trained import TrainedModel
from espnet_dropdim.inference.inputs import languages_of, read_references
from espnet_dropdim.inference.pipeline import Hypotheses, Pipeline, read_model
from espnet_dropdim.scoring.outputs import ScoredSet
from espnet_dropdim.support.config import Config
from espnet_dropdim.support.errors import UserError
from espnet_dropdim.support.files import write_json, write_lines
from espnet_dropdim.support.progress import log
from espnet_dropdim.tasks import ASR, MT

RECORD = "evaluation.json"  # it also marks a folder as one that `evaluate` wrote
HYPOTHESES, IDS, REFERENCES, TRANSCRIPTS, RESULTS = "hyp.txt", "ids.txt", "ref.txt", "asr.txt", "results.json"
OUTPUTS = (RESULTS, HYPOTHESES, IDS, REFERENCES, TRANSCRIPTS)


@dataclass(frozen=True)
class Evaluation:
    """What to evaluate."""

    model: Path
    data: Path
    out: Path
    references: Sequence[Path] = ()  # in place of the set's own
    then: Path | None = None  # an MT model that translates the first model's transcripts
    decoding: Config = field(default_factory=dict)  # over the model's own settings
    then_decoding: Config = field(default_factory=dict)
    ngpu: int | None = None
    src_lang: str | None = None
    tgt_lang: str | None = None


def _read_models(job: Evaluation) -> tuple[TrainedModel, TrainedModel]:
    """The model that reads the set, and the one that writes the output."""
    first = read_model(job.model, job.src_lang, job.tgt_lang)
    if job.then is None:
        if job.then_decoding:
            raise UserError("--then_args are for the MT model of a cascade; name that with --then")
        return first, first
    last = read_model(job.then, job.src_lang, job.tgt_lang)
    if (first.task, last.task) != (ASR, MT):
        raise UserError(
            f"a cascade is an ASR model, and after --then an MT model, but {job.model} is for "
            f"{first.task.name.upper()} and {job.then} for {last.task.name.upper()}"
        )
    spoken, source = first.preparation.src_lang, last.preparation.src_lang
    if spoken and source and base_language(spoken) != base_language(source):
        raise UserError(
            f"{job.model} transcribes {spoken}, but {job.then} translates from {source}; "
            "if they are one language, name it with --src_lang"
        )
    return first, last


def _own_texts(utterances: Sequence[Utterance], translations: bool) -> list[list[str]]:
    """The set's translations or its transcripts as a list of references, which is empty where it has none."""
    lines = [(own.translation if translations else own.transcript) or "" for own in utterances]
    return [lines] if any(line.strip() for line in lines) else []


def _references(job: Evaluation, utterances: Sequence[Utterance], translates: bool) -> list[list[str]]:
    references = []
    for path in job.references:
        references.append(read_references(path, utterances, job.data))
        if not any(line.strip() for line in references[-1]):
            raise UserError(f"{path} holds no words; leave out --ref to decode without scoring")
    return references or _own_texts(utterances, translates)


def _check_folder(job: Evaluation) -> None:
    """Only an earlier evaluation's files are replaced, and never one that this evaluation reads."""
    if job.out.is_file():
        raise UserError(f"--out {job.out} is a file; name a folder, which will hold {HYPOTHESES}")
    inputs = {path.resolve() for path in (job.data, *job.references)}
    for path in (job.out / name for name in OUTPUTS):
        if path.resolve() in inputs:
            raise UserError(f"{path} is an input, and would be replaced; choose another --out")
        if path.exists() and not (job.out / RECORD).exists():
            raise UserError(f"{path} was not written by `evaluate`, so it is left alone; choose another --out")
    job.out.mkdir(parents=True, exist_ok=True)


def _figures(pipeline: Pipeline, hypotheses: Hypotheses, references: Sequence[Sequence[str]]) -> Config:
    form = pipeline.output_form
    prepared = [[form.prepare(line) for line in lines] for lines in references]
    raw = [[raw_form(line) for line in lines] for lines in references]
    scored = ScoredSet(form, pipeline.trained.task.translates, hypotheses.written, prepared, raw)
    bonus = {"penalty": pipeline.args.penalty} if scored.translates else {}
    return {**scored.figures(), **bonus, "utterances": len(hypotheses.written), "capped": hypotheses.capped}


def _write(job: Evaluation, pipelines: Sequence[Pipeline], texts: dict[str, list[str]]) -> None:
    for name in OUTPUTS:  # so that no earlier score is left beside this output
        (job.out / name).unlink(missing_ok=True)
    record = {
        "data": job.data.absolute(),
        "references": [path.absolute() for path in job.references],
        "models": [{"weights": each.trained.weights.absolute(), "decoding": each.settings} for each in pipelines],
    }
    write_json(job.out / RECORD, record)
    for name, lines in texts.items():
        write_lines(job.out / name, lines)


def evaluate(job: Evaluation, jobs: int = 1) -> Config | None:
    """Fills `job.out`, and returns the figures where there are references. All inputs are checked before decoding."""
    first, last = _read_models(job)
    utterances = read_set(job.data, *languages_of(first, last), first.task.speech, last.task.translates, jobs)
    references = _references(job, utterances, last.task.translates)
    _check_folder(job)
    log.info("%s: %d segments, %s references", job.data, len(utterances), "with" if references else "without")

    from espnet_dropdim.support.devices import tune_process_for_cpu

    tune_process_for_cpu()
    pipelines = [Pipeline(job.model, job.ngpu, job.src_lang, job.tgt_lang, **job.decoding)]
    if job.then:
        pipelines.append(Pipeline(job.then, job.ngpu, job.src_lang, job.tgt_lang, **job.then_decoding))
    texts = {IDS: [utterance.id for utterance in utterances]}
    output = transcripts = pipelines[0].decode(utterances)
    if job.then:
        log.info("translating the transcripts")
        output = pipelines[1].decode_text(transcripts.readable, blank_too=True)
        texts[TRANSCRIPTS] = transcripts.readable
    texts[HYPOTHESES] = output.readable
    if references:
        texts[REFERENCES] = [raw_form(line) for line in references[0]]
    _write(job, pipelines, texts)
    if not references:
        return None

    figures = _figures(pipelines[-1], output, references)
    if job.then and (spoken := _own_texts(utterances, translations=False)):
        of_asr = _figures(pipelines[0], transcripts, spoken)
        figures |= {f"asr_{name}": of_asr[name] for name in ("wer", "cer")}
    write_json(job.out / RESULTS, figures)
    return figures
