"""Stage 11. Unlike the other stages it never starts over: it resumes, or it refuses."""

import shutil
from pathlib import Path

from espnet_dropdim.config import Config, differences, merge
from espnet_dropdim.errors import UserError
from espnet_dropdim.files import atomic, digest, digest_files, locked, read_json, write_json
from espnet_dropdim.progress import log
from espnet_dropdim.recipe.jobs import count_gpus, job_log
from espnet_dropdim.recipe.layout import SPLITS, Layout
from espnet_dropdim.recipe.prep_stages import FEATURE_SIZE
from espnet_dropdim.recipe.steps import FORMAT

RECORD = "experiment.json"
RESULT_FILES = ("results.json", "RESULTS.md")


def input_type(layout: Layout) -> str:
    return "kaldi_ark" if layout.run.task.speech else "text"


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


def _espnet_config(layout: Layout, encoder: Path | None) -> Config:
    """The run's config, with the files that the stages made."""
    run, task = layout.run, layout.run.task
    vocabulary = {
        "token_type": "bpe",
        "token_list": str(run.exp / "tokens.txt"),
        "bpemodel": str(run.exp / "bpe.model"),
    }
    files: Config = {"output_dir": str(run.exp), "seed": run.options.seed, "resume": True, **vocabulary}
    defaults: Config = {"fold_length": [800 if task.speech else 150, 150]}
    inputs = [
        ("feats.scp" if task.speech else "src_text", task.input_name, input_type(layout)),
        ("text", "text", "text"),
    ]
    if task.translates:
        files |= {f"src_{key}": value for key, value in vocabulary.items()}
    if task.speech:
        files["input_size"] = FEATURE_SIZE
        defaults["normalize"] = "global_mvn"
        if run.config.get("normalize", "global_mvn") == "global_mvn":
            files["normalize_conf"] = {"stats_file": str(run.exp / "feats_stats.npz")}
        if any(run.config.get("model_conf", {}).get(name) for name in ("asr_weight", "mt_weight")):
            inputs.append(("src_text", "src_text", "text"))
    for split in SPLITS:
        files[f"{split}_data_path_and_name_and_type"] = [
            [str(layout.filtered / split / file), *rest] for file, *rest in inputs
        ]
        files[f"{split}_shape_file"] = [
            str(layout.stats / split / f"{name}_shape") for name in (task.input_name, "text")
        ]
    files |= {"ngpu": count_gpus(run.options.ngpu), "init_encoder": encoder and str(encoder)}
    return merge(defaults | run.config, files)


def check_trained(layout: Layout) -> None:
    """For a run that skips this stage."""
    run = layout.run
    record = read_json(run.exp / RECORD)
    if not (record and record["finished"] and run.model_file.exists()):
        raise UserError(
            f"{run.workdir / run.exp} has no finished training; run from --stage 11, or check --method and --seed"
        )
    _check_same_data(layout, record, _fingerprints(layout))


def train(layout: Layout, encoder: Path | None, title: str) -> None:
    """`encoder` is the model file that the encoder starts from."""
    run = layout.run
    fingerprints = _fingerprints(layout) | ({"pretrained encoder": digest_files([encoder])} if encoder else {})
    settings = digest([run.config, run.options.seed, encoder])
    with locked(run.exp / ".lock", busy=f"another process is training {run.workdir / run.exp}"):
        record = read_json(run.exp / RECORD)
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

            train_model(run.task.name, [], _espnet_config(layout, encoder))
        for name in RESULT_FILES:
            (run.exp / name).unlink(missing_ok=True)
        write_json(run.exp / RECORD, record | {"finished": settings})


def named_encoder(path: Path, layout: Layout) -> Path:
    """The model file that `--pretrained_asr` names."""
    file = path / "valid.acc.ave.pth" if path.is_dir() else path
    if not file.is_file():
        raise UserError(f"--pretrained_asr: there is no {file}; give an ASR experiment's folder, a model file, or none")
    record, feats_type = read_json(file.with_name(RECORD)), layout.run.data.feats_type
    if record and record["feats_type"] != feats_type:
        raise UserError(f"--pretrained_asr: {file} was trained on {record['feats_type']} features, not {feats_type}")
    return file
