"""Stage 11. Unlike the other stages it never starts over: it resumes, or it refuses."""

import shutil
from pathlib import Path

from espnet_dropdim.config import Config, differences
from espnet_dropdim.errors import UserError
from espnet_dropdim.files import FORMAT, atomic, digest, digest_files, locked, read_record, write_json
from espnet_dropdim.progress import log
from espnet_dropdim.recipe.espnet_configs import training_config
from espnet_dropdim.recipe.jobs import job_log
from espnet_dropdim.recipe.layout import SPLITS, Layout

RECORD = "experiment.json"
RESULT_FILES = ("results.json", "RESULTS.md")


def _fingerprints(layout: Layout) -> dict[str, str]:
    """Of the content that training sees, so preparing the same data again changes nothing."""
    files = (
        {"text": "text", "utt2checksum": "features"}
        if layout.run.task.speech
        else {"text": "text", "src_text": "source text"}
    )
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
    record = read_record(run.exp / RECORD)
    if not (record and record["finished"] and run.model_file.exists()):
        raise UserError(
            f"{run.workdir / run.exp} has no finished training; run from --stage 11, or check --method and --seed"
        )
    _check_same_data(layout, record, _fingerprints(layout))


def train(layout: Layout, encoder: Path | None, title: str, wait: bool) -> None:
    """`encoder` is the model file to start the encoder from. With `wait`, another process may do the training."""
    run = layout.run
    fingerprints = _fingerprints(layout) | ({"pretrained encoder": digest_files([encoder])} if encoder else {})
    settings = digest([run.config, run.options.seed, encoder])
    with locked(run.exp / ".lock", busy=None if wait else f"another process is training {run.workdir / run.exp}"):
        record = read_record(run.exp / RECORD)
        if record and (record["finished"] or (run.exp / "checkpoint.pth").exists()):
            _check_same_data(layout, record, fingerprints)
            if record["finished"] == settings and run.model_file.exists():
                log.info("%s: %s is up to date", title, run.exp)
                return
            if not (run.exp / "checkpoint.pth").exists():
                raise UserError(
                    f"{run.workdir / run.exp} is finished and has no checkpoint.pth to go on from; use another tag"
                )
        elif any(run.exp.glob("*.pth")) and not record:
            raise UserError(f"{run.workdir / run.exp} holds weights that no recipe trained; use another tag")
        else:
            # The experiment keeps its own copies, so that it still decodes after the data has moved on.
            stats = [layout.features(layout.training_set) / "feats_stats.npz"] if run.task.speech else []
            for path in [layout.tokens / "bpe.model", layout.tokens / "tokens.txt", *stats]:
                with atomic(run.exp / path.name) as partial:
                    shutil.copyfile(path, partial)
            record = {"format": FORMAT, "recipe": run.recipe, "method": run.options.method, "seed": run.options.seed}
            record |= {
                "feats_type": run.data.feats_type if run.task.speech else None,
                "data": fingerprints,
                "finished": None,
            }
            write_json(run.exp / RECORD, record)

        log.info("%s: %s", title, run.exp)
        with job_log(run.exp / "train.log"):
            from espnet_dropdim.training.tasks import train as train_model

            train_model(run.task.name, [], training_config(layout, encoder))
        for name in RESULT_FILES:
            (run.exp / name).unlink(missing_ok=True)
        write_json(run.exp / RECORD, record | {"finished": settings})


def named_encoder(path: Path, layout: Layout) -> Path:
    """The model file that `--pretrained_asr` names."""
    file = path / "valid.acc.ave.pth" if path.is_dir() else path
    if not file.is_file():
        raise UserError(f"--pretrained_asr: there is no {file}; give an ASR experiment's folder, a model file, or none")
    record, feats_type = read_record(file.with_name(RECORD)), layout.run.data.feats_type
    if record and record["feats_type"] != feats_type:
        raise UserError(f"--pretrained_asr: {file} was trained on {record['feats_type']} features, not {feats_type}")
    return file
