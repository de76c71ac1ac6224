"""Stage 11. Unlike the other stages it never starts over: it resumes, or it refuses."""

import contextlib
import shutil
from pathlib import Path

from espnet_dropdim.experiment.trained import EXPERIMENT
from espnet_dropdim.recipe.espnet_configs import training_config
from espnet_dropdim.recipe.layout import SPLITS, Layout
from espnet_dropdim.recipe.model_jobs import job_log
from espnet_dropdim.support.config import Config, differences, flatten
from espnet_dropdim.support.errors import UserError
from espnet_dropdim.support.files import FORMAT, atomic, digest, digest_files, locked, read_record, write_json
from espnet_dropdim.support.progress import log

CHECKPOINT = "checkpoint.pth"
RESULT_FILES = ("results.json", "RESULTS.md")


def _fingerprints(layout: Layout) -> dict[str, str]:
    """Of the content that training sees, so preparing the same data again changes nothing."""
    task, files = layout.run.task, {"text": "text"}
    if not task.streams:
        files |= {"utt2checksum": "features"} if task.speech else {"src_text": "source text"}
    prints = {
        f"{split} {what}": digest_files([layout.filtered / split / file])
        for split in SPLITS
        for file, what in files.items()
    }
    return prints | {"vocabulary": digest_files([layout.tokens / "tokens.txt"])}


def _check_same_data(layout: Layout, record: Config, fingerprints: dict[str, str]) -> None:
    if changed := [key for key in differences(record["data"], fingerprints) if key in fingerprints]:
        run = layout.run
        raise UserError(
            f"{run.workdir / run.exp} was trained on other data; what changed: {', '.join(changed)}. "
            f"Restore the data, start another experiment with --{run.task.name}_tag, or delete that folder"
        )


def check_trained(layout: Layout) -> None:
    """For a run that skips this stage."""
    run = layout.run
    record = read_record(run.exp / EXPERIMENT)
    if not (record and record["finished"] and run.model_file.exists()):
        raise UserError(
            f"{run.workdir / run.exp} has no finished training; run from --stage 11, or check --method and --seed"
        )
    _check_same_data(layout, record, _fingerprints(layout))


def _all_fingerprints(layout: Layout, encoder: Path | None) -> dict[str, str]:
    return _fingerprints(layout) | ({"pretrained encoder": digest_files([encoder])} if encoder else {})


def _settings(layout: Layout, encoder: Path | None, **changes: int) -> str:
    return digest([layout.run.config | changes, layout.run.options.seed, encoder])


def is_trained(layout: Layout, encoder: Path | None, skipped: bool) -> bool:
    record = read_record(layout.run.exp / EXPERIMENT)
    if not (record and record["finished"] and layout.run.model_file.exists()):
        return False
    if skipped:
        return _fingerprints(layout).items() <= record["data"].items()
    return record["finished"] == _settings(layout, encoder) and record["data"] == _all_fingerprints(layout, encoder)


def _shorter_run(layout: Layout, encoder: Path | None, fingerprints: dict[str, str]) -> Path | None:
    """The longest experiment that is this one but for a lower max_epoch, and so has trained its first epochs.

    A schedule stretches over max_epoch, so with one the first epochs differ.
    """
    run, found = layout.run, {}
    if any(key.endswith(".schedule") and value != "constant" for key, value in flatten(run.config).items()):
        return None
    epochs_asked = int(float(run.config.get("max_epoch", 0)))
    lower = {_settings(layout, encoder, max_epoch=epochs): epochs for epochs in range(1, min(epochs_asked, 2000))}
    for folder in run.exp.parent.glob(f"{run.task.name}_*/"):
        record = read_record(folder / EXPERIMENT)
        if record and record["data"] == fingerprints and (folder / CHECKPOINT).exists():
            found[lower.get(record.get("settings", record["finished"]), 0)] = folder
    return found[max(found)] if any(found) else None


def _take_over(source: Path, layout: Layout, encoder: Path | None) -> None:
    """Copy a run's progress, unless it is training. The checkpoint goes last, since it makes the copy count."""
    from espnet_dropdim.training.checkpoints import moved_checkpoint, save

    exp, config = layout.run.exp, training_config(layout, encoder)
    with contextlib.suppress(UserError), locked(source / ".lock", busy="it is training"):
        state = moved_checkpoint(source, exp)
        paths = [key for key in config if key.endswith(("_shape_file", "_data_path_and_name_and_type"))]
        if state["reporter"]["epoch"] > int(config["max_epoch"]) or any(
            state["settings"][k] != config[k] for k in paths
        ):
            return
        log.info("  going on from the epochs of %s", source)
        for path in [*source.glob("[0-9]*epoch.pth"), *source.glob("provenance.json")]:
            with atomic(exp / path.name) as partial:
                shutil.copyfile(path, partial)
        save(state, exp / CHECKPOINT)


def _begin(layout: Layout, encoder: Path | None, fingerprints: dict[str, str]) -> Config:
    """The experiment keeps its own copies of what it needs, so that it still decodes after the data has moved on."""
    run = layout.run
    stats = [layout.features(layout.training_set) / "feats_stats.npz"] if run.task.speech else []
    for path in [*layout.tokens.glob("bpe.model"), layout.tokens / "tokens.txt", *stats]:
        with atomic(run.exp / path.name) as partial:
            shutil.copyfile(path, partial)
    record = {"format": FORMAT, "recipe": run.recipe, "method": run.options.method, "seed": run.options.seed}
    record |= {"src_lang": run.data.src_lang, "tgt_lang": run.data.tgt_lang, "data": fingerprints}
    record |= {"feats_type": run.data.feats_type if run.task.speech else None}
    record |= {"settings": _settings(layout, encoder), "finished": None}
    write_json(run.exp / EXPERIMENT, record)
    if shorter := _shorter_run(layout, encoder, fingerprints):
        _take_over(shorter, layout, encoder)
    return record


def run_trainer(layout: Layout, encoder: Path | None, log_name: str = "train.log") -> None:
    with job_log(layout.run.exp / log_name):
        from espnet_dropdim.training.command import train as train_model

        train_model(layout.run.task.name, [], training_config(layout, encoder))


def train(layout: Layout, encoder: Path | None, title: str, wait: bool) -> None:
    """`encoder` is the model file to start the encoder from. With `wait`, another process may do the training."""
    run, fingerprints = layout.run, _all_fingerprints(layout, encoder)
    with locked(run.exp / ".lock", busy=None if wait else f"another process is training {run.workdir / run.exp}"):
        record = read_record(run.exp / EXPERIMENT)
        begun = record and (record["finished"] or (run.exp / CHECKPOINT).exists())
        if begun:
            _check_same_data(layout, record, fingerprints)
            if record["finished"] == _settings(layout, encoder) and run.model_file.exists():
                log.info("%s: %s is up to date", title, run.exp)
                return
            if not (run.exp / CHECKPOINT).exists():
                raise UserError(
                    f"{run.workdir / run.exp} is finished and has no {CHECKPOINT} to go on from; use another tag"
                )
        elif any(run.exp.glob("*.pth")) and not record:
            raise UserError(f"{run.workdir / run.exp} holds weights that no recipe trained; use another tag")
        log.info("%s: %s", title, run.exp)
        record = record if begun else _begin(layout, encoder, fingerprints)
        run_trainer(layout, encoder)
        for name in RESULT_FILES:
            (run.exp / name).unlink(missing_ok=True)
        write_json(run.exp / EXPERIMENT, record | dict.fromkeys(["settings", "finished"], _settings(layout, encoder)))


def named_encoder(path: Path, layout: Layout) -> Path:
    """The model file that `--pretrained_asr` names."""
    file = path / "valid.acc.ave.pth" if path.is_dir() else path
    if not file.is_file():
        raise UserError(f"--pretrained_asr: there is no {file}; give an ASR experiment's folder, a model file, or none")
    record, feats_type = read_record(file.with_name(EXPERIMENT)), layout.run.data.feats_type
    if record and record["feats_type"] != feats_type:
        raise UserError(f"--pretrained_asr: {file} was trained on {record['feats_type']} features, not {feats_type}")
    return file
