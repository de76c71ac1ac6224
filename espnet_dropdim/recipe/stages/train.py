"""Stage 11. Unlike the other stages it never starts over: it resumes, or it refuses."""

from dataclasses import replace
from pathlib import Path

from espnet_dropdim.experiment.folder import Experiment, ExperimentRecord
from espnet_dropdim.experiment.identity import STOPPING, Identity, content_of_named_files, differences, refuse_changes
from espnet_dropdim.experiment.user_code import content_of_user_code, importing_from
from espnet_dropdim.recipe.espnet_configs import training_config, training_tables
from espnet_dropdim.recipe.layout import SPLITS, Layout
from espnet_dropdim.recipe.model_jobs import job_log
from espnet_dropdim.recipe.run import Run
from espnet_dropdim.recipe.stages import misread
from espnet_dropdim.recipe.stages.shorter_run import go_on_from_shorter_run
from espnet_dropdim.support.errors import DamagedFile, UserError
from espnet_dropdim.support.files import copy_file, digest_files
from espnet_dropdim.support.progress import log

ENCODER = "pretrained encoder"
# For each table that training reads: what to call it, and the file that holds its content.
_CONTENT = {
    "text": ("text", "text"),
    "src_text": ("source text", "src_text"),
    "feats.scp": ("features", "utt2checksum"),
}


def needs_encoder(asr: Run) -> bool:
    """Whether the corpus, which stage 1 has read, lets this ASR run be trained for ST to start from."""
    return Layout(asr).record["can_train_asr"]


def named_encoder(path: Path, run: Run) -> Path:
    """The model file that `--pretrained_asr` names."""
    file = Experiment(path).find_weights() if path.is_dir() else path
    if not (file and file.is_file()):
        raise UserError(
            f"--pretrained_asr: there is no model at {path}; give an ASR experiment's folder, a model file, or none"
        )
    record, feats_type = Experiment(file.parent).record(), run.data.feats_type
    if record and record.feats_type != feats_type:
        raise UserError(f"--pretrained_asr: {file} was trained on {record.feats_type} features, not {feats_type}")
    return file


def _encoder_file(run: Run) -> Path | None:
    if isinstance(run.pretrained, Run):
        return run.pretrained.experiment.weights if needs_encoder(run.pretrained) else None
    return run.pretrained and named_encoder(run.pretrained, run)


def _identity(layout: Layout, with_encoder: bool = True) -> Identity:
    """With the content that training sees, so preparing the same data again changes nothing."""
    run = layout.run
    inputs = content_of_named_files(run.config, run.workdir) | content_of_user_code(run.config, run.code_folders)
    inputs["vocabulary"] = digest_files([layout.tokens / "tokens.txt"])
    for split in SPLITS:
        for table, _, _ in training_tables(layout):
            name, file = _CONTENT[table]
            inputs[f"{split} {name}"] = digest_files([layout.filtered / split / file])
    if with_encoder:
        encoder = _encoder_file(run)
        inputs[ENCODER] = digest_files([encoder]) if encoder else "none"
    return run.identity.with_inputs(inputs)


def _refuse(run: Run, changes: list[str]) -> None:
    refuse_changes(run.experiment.folder, changes, f"start another experiment with --{run.task.name}_tag")


def _check_cases(run: Run, record: ExperimentRecord) -> None:
    if cases := record.other_cases(run.data):
        flags = " ".join(f"--{name} {case}" for name, case in cases.items())
        raise UserError(
            f"{run.experiment.folder} was trained on another form of the text. Give `{flags}` to go on with it, "
            f"or start another experiment with --{run.task.name}_tag or --workdir"
        )


def _changes_that_are_asked_for(layout: Layout, record: ExperimentRecord) -> list[str]:
    """A run that only decodes need not repeat how its model was trained, but what it does say must be true."""
    run = layout.run

    def is_named(key: str) -> bool:
        return any(key == named or key.startswith(f"{named}.") for named in run.named_settings)

    names_its_encoder = bool(run.options.pretrained_asr)
    unnamed = [key for key in differences(record.identity.settings, run.identity.settings) if not is_named(key)]
    return _identity(layout, names_its_encoder).changes_from(record.identity, ignored=unnamed)


def check_trained(layout: Layout) -> None:
    """For a run that skips this stage."""
    run = layout.run
    record = run.experiment.record()
    if not (record and record.finished and run.experiment.find_weights()):
        raise UserError(
            f"{run.experiment.folder} has no finished training; run from --stage 11, or check --method and --seed"
        )
    _check_cases(run, record)
    _refuse(run, _changes_that_are_asked_for(layout, record))


def is_trained(layout: Layout, skipped: bool) -> bool:
    experiment = layout.run.experiment
    try:
        record = experiment.record()
        if not (record and record.finished and experiment.is_whole()):
            return False
        _check_cases(layout.run, record)
        if skipped:
            return not _changes_that_are_asked_for(layout, record)
        return not _identity(layout).changes_from(record.identity)
    except UserError:  # the stage itself says what is damaged or missing
        return False


def _new_record(layout: Layout) -> ExperimentRecord:
    run = layout.run
    return ExperimentRecord(
        recipe=run.recipe,
        method=run.method,
        src_lang=run.data.src_lang,
        tgt_lang=run.data.tgt_lang,
        src_case=run.data.src_case,
        tgt_case=run.data.tgt_case,
        text_rules=layout.text_rules,
        feats_type=run.data.feats_type if run.task.speech else None,
        identity=_identity(layout),
        inference=run.own_inference,
        finished=False,
    )


def _begin(layout: Layout, record: ExperimentRecord) -> None:
    """The experiment keeps its own copies of what it needs, so that it still decodes after the data has moved on."""
    run = layout.run
    needed = [*layout.tokens.glob("bpe.model"), layout.tokens / "tokens.txt"]
    if run.task.speech and layout.feature_statistics.exists():  # a parent may normalise without any
        needed.append(layout.feature_statistics)
    for path in needed:
        copy_file(path, run.experiment.folder / path.name)
    run.experiment.write_record(record)
    go_on_from_shorter_run(layout, record.identity, training_config(layout, _encoder_file(run)))


def run_trainer(layout: Layout, log_name: str = "train.log") -> None:
    run = layout.run
    with job_log(run.experiment.folder / log_name), importing_from(run.code_folders):
        from espnet_dropdim.training.command import train as train_model

        train_model(run.task.name, [], training_config(layout, _encoder_file(run)))


def _check_that_it_can_go_on(run: Run, identity: Identity) -> bool:
    """Returns whether the experiment has begun."""
    experiment = run.experiment
    try:
        record = experiment.record()
    except DamagedFile:
        if experiment.checkpoint.exists():
            return True  # the trainer compares the run with its checkpoint, and the record is then written anew
        raise UserError(f"{experiment.record_file} is damaged; restore it, or remove the experiment") from None
    if record is None:
        if any(experiment.folder.glob("*.pth")):
            raise UserError(f"{experiment.folder} holds weights that no recipe trained; use another tag")
        return False
    if not (record.finished or experiment.checkpoint.exists()):
        return False
    _check_cases(run, record)
    _refuse(run, identity.changes_from(record.identity, ignored=STOPPING))
    if not experiment.checkpoint.exists():
        raise UserError(f"{experiment.folder} is finished and has no checkpoint.pth to go on from; use another tag")
    return True


def train(layout: Layout, title: str, wait: bool) -> None:
    """With `wait`, another process may do the training."""
    run, experiment = layout.run, layout.run.experiment
    with experiment.training(wait):
        if is_trained(layout, skipped=False):
            log.info("%s: %s is up to date", title, run.exp)
            return
        record = _new_record(layout)
        begun = _check_that_it_can_go_on(run, record.identity)
        misread.check_before_training(layout, begun)
        log.info("%s: %s", title, run.exp)
        if not begun:
            _begin(layout, record)
        run_trainer(layout)
        experiment.forget_results()
        experiment.write_record(replace(record, finished=True))
