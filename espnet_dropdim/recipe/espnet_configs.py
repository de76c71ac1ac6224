"""The settings that ESPnet is given: a run's configs, with the files that the stages made."""

from pathlib import Path

from espnet_dropdim.data import DIMENSIONS
from espnet_dropdim.experiment.user_code import importing_from
from espnet_dropdim.recipe.layout import SPLITS, Layout
from espnet_dropdim.recipe.length_bonus import is_auto
from espnet_dropdim.recipe.model_jobs import count_gpus, job_log
from espnet_dropdim.support.config import Config, flatten, merge
from espnet_dropdim.support.errors import UserError


def _with_files(config: Config, files: Config) -> Config:
    given = flatten(config)
    if taken := [key for key, value in flatten(files).items() if given.get(key) not in (None, value)]:
        raise UserError(
            f"the recipe sets {', '.join(taken)} itself, so take that out of the config and the flags; "
            "see its own options, such as --seed, --ngpu, --nbpe and --pretrained_asr"
        )
    return merge(config, files)


def training_tables(layout: Layout) -> list[tuple[str, str, str]]:
    """Each file of a split that training reads, with ESPnet's names for its data and for its type."""
    task, targets = layout.run.task, ("text", "text", "text")
    source_text = ("src_text", "src_text", "text")
    if task.streams:
        return [targets]
    if not task.speech:
        return [source_text, targets]
    tables = [("feats.scp", task.input_name, task.input_type), targets]
    has_transcript_loss = any(layout.run.config.get("model_conf", {}).get(key) for key in ("asr_weight", "mt_weight"))
    return [*tables, source_text] if has_transcript_loss else tables


def _subword_files(layout: Layout, config: Config, encoder: Path | None) -> Config:
    run, task = layout.run, layout.run.task
    vocabulary = {
        "token_type": "bpe",
        "token_list": str(run.exp / "tokens.txt"),
        "bpemodel": str(run.exp / "bpe.model"),
    }
    files: Config = dict(vocabulary)
    if task.translates:
        files |= {f"src_{key}": value for key, value in vocabulary.items()}
    if task.speech:
        files["input_size"] = DIMENSIONS
        if config["normalize"] == "global_mvn":
            files["normalize_conf"] = {"stats_file": str(run.exp / "feats_stats.npz")}
    for split in SPLITS:
        shapes = [layout.stats / split / f"{name}_shape" for name in (task.input_name, "text")]
        files[f"{split}_shape_file"] = [layout.relative(path) for path in shapes]
    if run.parent:  # a layer that only one of the two trains, such as CTC's, is left out or starts anew
        files |= {"init_param": [layout.relative(layout.parent_copy / "model.pth")], "ignore_init_mismatch": True}
    trained_here = encoder and not run.options.pretrained_asr
    files["init_encoder"] = encoder and (layout.relative(encoder) if trained_here else str(encoder))
    return files


def training_config(layout: Layout, encoder: Path | None) -> Config:
    run = layout.run
    config = dict(run.task.recipe_defaults) | run.config
    files: Config = {"output_dir": str(run.exp), "seed": run.seed, "resume": True, "ngpu": count_gpus(run.machine.ngpu)}
    for split in SPLITS:
        files[f"{split}_data_path_and_name_and_type"] = [
            [layout.relative(layout.filtered / split / file), name, kind]
            for file, name, kind in training_tables(layout)
        ]
    if run.task.streams:
        files |= {"token_type": "word", "token_list": str(run.exp / "tokens.txt"), "iterator_type": "task"}
    else:
        files |= _subword_files(layout, config, encoder)
    return _with_files(config, files)


def inference_config(layout: Layout, settings: Config, inputs: Path, output: Path) -> Config:
    run, task = layout.run, layout.run.task
    files = {
        "output_dir": str(output),
        "ngpu": count_gpus(run.machine.ngpu),
        "data_path_and_name_and_type": [[str(inputs), task.input_name, task.input_type]],
        f"{task.name}_train_config": str(run.experiment.config_file),
        f"{task.name}_model_file": str(run.experiment.find_weights()),
    }
    return _with_files(settings, files)


def check_settings(layout: Layout) -> None:
    """Refuse a mistake in the settings now, rather than after hours of data stages or training."""
    run = layout.run
    if run.experiment.checkpoint.exists():
        return
    with job_log(run.workdir / "dump/settings.log"), importing_from(run.code_folders):
        from espnet_dropdim.espnet.decoding_flags import parse_inference_args
        from espnet_dropdim.training.command import check_config

        check_config(run.task.name, training_config(layout, None))
        if "decode" in run.task.stages:
            settings = run.inference | {"penalty": 0.0} if is_auto(run.inference) else run.inference
            config = inference_config(layout, settings, Path("input"), Path("output"))
            parse_inference_args(run.task.name, [], config)
