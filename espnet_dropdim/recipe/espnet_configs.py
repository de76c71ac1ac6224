"""The settings that ESPnet is given: a run's configs, with the files that the stages made."""

from pathlib import Path

from espnet_dropdim.data import DIMENSIONS
from espnet_dropdim.recipe.layout import SPLITS, Layout
from espnet_dropdim.recipe.model_jobs import count_gpus, job_log
from espnet_dropdim.support.config import Config, flatten, merge
from espnet_dropdim.support.errors import UserError


def input_type(layout: Layout) -> str:
    return "kaldi_ark" if layout.run.task.speech else "text"


def _with_files(config: Config, files: Config) -> Config:
    given = flatten(config)
    if taken := [key for key, value in flatten(files).items() if given.get(key) not in (None, value)]:
        raise UserError(
            f"the recipe sets {', '.join(taken)} itself, so take that out of the config and the flags; "
            "see its own options, such as --seed, --ngpu, --nbpe and --pretrained_asr"
        )
    return merge(config, files)


def _language_files(layout: Layout) -> Config:
    files: Config = {"token_type": "word", "token_list": str(layout.run.exp / "tokens.txt"), "iterator_type": "task"}
    for split in SPLITS:
        files[f"{split}_data_path_and_name_and_type"] = [[str(layout.filtered / split / "text"), "text", "text"]]
    return files


def training_config(layout: Layout, encoder: Path | None) -> Config:
    run, task = layout.run, layout.run.task
    files: Config = {"output_dir": str(run.exp), "seed": run.options.seed, "resume": True}
    files["ngpu"] = count_gpus(run.options.ngpu)
    if task.streams:
        return _with_files(run.config, files | _language_files(layout))
    vocabulary = {
        "token_type": "bpe",
        "token_list": str(run.exp / "tokens.txt"),
        "bpemodel": str(run.exp / "bpe.model"),
    }
    files |= vocabulary
    defaults: Config = {"fold_length": [800 if task.speech else 150, 150]}
    inputs = [
        ("feats.scp" if task.speech else "src_text", task.input_name, input_type(layout)),
        ("text", "text", "text"),
    ]
    if task.translates:
        files |= {f"src_{key}": value for key, value in vocabulary.items()}
    if task.speech:
        files["input_size"] = DIMENSIONS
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
    files["init_encoder"] = encoder and str(encoder)
    return _with_files(defaults | run.config, files)


def inference_config(layout: Layout, inputs: Path, output: Path) -> Config:
    run, task = layout.run, layout.run.task
    files = {
        "output_dir": str(output),
        "ngpu": count_gpus(run.options.ngpu),
        "data_path_and_name_and_type": [[str(inputs), task.input_name, input_type(layout)]],
        f"{task.name}_train_config": str(run.exp / "config.yaml"),
        f"{task.name}_model_file": str(run.model_file),
    }
    return _with_files(run.inference, files)


def check_settings(layout: Layout) -> None:
    """Refuse a mistake in the settings now, rather than after hours of data stages or training."""
    run, task = layout.run, layout.run.task.name
    if not (run.exp / "checkpoint.pth").exists():
        with job_log(Path("dump/settings.log")):
            from espnet_dropdim.espnet.decoding_flags import parse_inference_args
            from espnet_dropdim.training.command import check_config

            check_config(task, training_config(layout, None))
            if not run.task.streams:
                parse_inference_args(task, [], inference_config(layout, Path("input"), Path("output")))
