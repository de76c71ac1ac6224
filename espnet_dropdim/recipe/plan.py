"""A recipe and a user's options, resolved into one run: every setting, and the name of every folder."""

import argparse
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path

from espnet_dropdim.recipe.methods import apply_method, parse_methods
from espnet_dropdim.recipe.options import STAGES, run_options
from espnet_dropdim.support.config import SHARE, Config, differences, merge, parse_flags, read_espnet_config, read_yaml
from espnet_dropdim.support.errors import UserError, check_names
from espnet_dropdim.support.files import digest
from espnet_dropdim.tasks import TASKS, Task

_RECIPE_KEYS = ("train_config", "train", "inference_config", "inference", "pretrained_asr")
_ENCODER_SHAPE = ("input_layer", "output_size", "linear_units", "num_blocks", "attention_heads", "normalize_before")


@dataclass(frozen=True)
class DataSettings:
    """The defaults are the paper's and, where it is silent, those of ESPnet's MuST-C recipe."""

    src_lang: str = "en"
    tgt_lang: str = "de"
    feats_type: str = "mfcc"
    speed_perturb_factors: tuple[float, ...] = (1.0,)
    nbpe: int = 8000
    min_frames: int = 10
    max_frames: int = 3000
    max_chars: int = 400
    train_share: float = 1.0

    @property
    def fingerprint(self) -> str:
        return digest({key: value for key, value in asdict(self).items() if (key, value) != ("train_share", 1)})


@dataclass(frozen=True)
class Run:
    """Its paths are relative to `workdir`, as in egs2."""

    recipe: str
    task: Task
    options: argparse.Namespace
    workdir: Path
    corpus_path: Path | None
    data: DataSettings
    config: Config
    inference: Config
    exp: Path
    decode_folder: Path
    pretrained: "Run | Path | None"  # where an ST encoder starts from
    analyses: tuple[tuple[str, Config], ...] = ()  # what a study measures after stage 13, by name and settings

    @property
    def stages(self) -> tuple[int, int]:
        """The first and the last that the options ask for."""
        first, last = self.options.stage, self.options.stop_stage
        return first, max(first, STAGES["score"]) if last is None else last

    @property
    def corpus_name(self) -> str:
        return self.recipe.split("/")[0]

    @property
    def model_file(self) -> Path:
        """The average of the best epochs, by accuracy where the config ranks by it."""
        criteria = self.config.get("best_model_criterion", [["valid", "loss" if self.task.streams else "acc"]])
        criteria = [criteria] if isinstance(criteria, str) else criteria
        names = [".".join((item.split(",") if isinstance(item, str) else item)[:2]) for item in criteria]
        return self.exp / f"{'valid.acc' if 'valid.acc' in names else names[0]}.ave.pth"


def recipe_names() -> list[str]:
    return sorted(f"{path.parent.parent.name}/{path.parent.name}" for path in SHARE.glob("egs2/*/*/recipe.yaml"))


def _factors(words: list[str]) -> tuple[float, ...]:
    text = " ".join(words)
    try:
        factors = sorted({float(word) for word in text.replace(",", " ").split()})
    except ValueError:
        factors = [0]
    if not all(0.5 <= factor <= 2 for factor in factors):
        raise UserError(f"--speed_perturb_factors takes numbers from 0.5 to 2, such as '0.9 1.0 1.1', not {text!r}")
    return tuple(factors) or (1.0,)


def _data_settings(base: DataSettings, given: Config) -> DataSettings:
    values = {field.name: given[field.name] for field in fields(base) if given.get(field.name) is not None}
    if "speed_perturb_factors" in values:
        values["speed_perturb_factors"] = _factors(values["speed_perturb_factors"])
    return replace(base, **values)


def read_recipe(name: str) -> tuple[Config, DataSettings]:
    """Its data settings are spelt as the options of the same names are."""
    path = SHARE / "egs2" / name / "recipe.yaml"
    settings, data_keys = read_yaml(path), [field.name for field in fields(DataSettings)]
    try:
        check_names(settings, [*_RECIPE_KEYS, *data_keys], "key")
        data = run_options({key: settings.get(key) for key in data_keys})
        return settings, _data_settings(DataSettings(), vars(data))
    except UserError as error:
        raise UserError(f"{path}: {error}") from None


def _configs(recipe: Config, section: str, options: argparse.Namespace, job: str) -> tuple[Config, Config, Config]:
    """(the recipe's config, the one in use, the overlay from the flags) of training or of inference."""
    shipped = recipe.get(f"{section}_config")
    own = merge(read_yaml(SHARE / shipped) if shipped else {}, recipe.get(section, {}))
    file = getattr(options, f"{job}_config")
    path = file and (SHARE / file if not Path(file).exists() and (SHARE / file).exists() else Path(file))
    return (
        own,
        read_espnet_config(path) if path else own,
        parse_flags(" ".join(getattr(options, f"{job}_args")), f"--{job}_args"),
    )


def _with_shorter_warm_up(config: Config, share: float) -> Config:
    """On part of the data, the rate still peaks at the same epoch."""
    steps = config.get("scheduler_conf", {}).get("warmup_steps")
    if share == 1 or not isinstance(steps, int | float):
        return config
    return merge(config, {"scheduler_conf": {"warmup_steps": max(1, round(steps * share))}})


def _suffix(changed: Config) -> str:
    return f"_{digest(changed)[:6]}" if changed else ""


def _pretrained(recipe: str, settings: Config, options: argparse.Namespace, config: Config) -> "Run | Path | None":
    if options.pretrained_asr is not None:
        return None if options.pretrained_asr.lower() == "none" else Path(options.pretrained_asr).absolute()
    if "pretrained_asr" not in settings:
        return None
    as_asr: Config = {
        "method": "ls",
        "st_config": None,
        "st_args": [],
        "st_tag": None,
        "inference_config": None,
        "inference_args": [],
    }
    asr = plan(settings["pretrained_asr"], argparse.Namespace(**vars(options) | as_asr))
    shapes = [{key: each.get("encoder_conf", {}).get(key) for key in _ENCODER_SHAPE} for each in (asr.config, config)]
    if unlike := [key for key, pair in differences(*shapes).items() if None not in pair]:
        raise UserError(
            f"{recipe} starts from the encoder of {asr.recipe}, but their encoder_conf differs in {', '.join(unlike)}. "
            "Make the same change with --asr_args or --asr_config, or give --pretrained_asr none"
        )
    return asr


def plan(recipe: str, options: argparse.Namespace) -> Run:
    recipe = recipe.strip("/").removeprefix("egs2/")
    check_names([recipe], recipe_names(), "recipe")
    settings, own_data = read_recipe(recipe)
    corpus, folder = recipe.split("/")
    task = TASKS[folder.rstrip("0123456789")]
    if (options.num_nodes or 1) > 1 and options.launcher != "slurm":
        raise UserError("--num_nodes above 1 needs --launcher slurm")
    if options.stop_stage is not None and options.stage > options.stop_stage:
        raise UserError(f"--stage {options.stage} comes after --stop_stage {options.stop_stage}")
    used = [task.name, *(["asr"] if "pretrained_asr" in settings else [])]
    unused = [f"{name}_{kind}" for name in TASKS if name not in used for kind in ("config", "args", "tag")]
    unused += ["inference_config", "inference_args"] if task.streams else []
    for name in unused + ([] if "pretrained_asr" in settings else ["pretrained_asr"]):
        if getattr(options, name):
            raise UserError(f"--{name} does not apply to {recipe}")

    data = _data_settings(own_data, vars(options))
    if task.translates and data.src_lang == data.tgt_lang:
        raise UserError(f"--src_lang and --tgt_lang are both {data.src_lang!r}")
    own_config, config, flags = _configs(settings, "train", options, task.name)
    method = "+".join(map(str, parse_methods(options.method, task)))
    config = merge(_with_shorter_warm_up(apply_method(config, method, task), data.train_share), flags)
    own_inference, inference, flags = _configs(settings, "inference", options, "inference")
    if (
        not task.trains_ctc(config) and not options.inference_config and inference
    ):  # the recipe's weight is for its own model
        own_inference = inference = inference | {"ctc_weight": 0.0}
    inference = merge(inference, flags)
    if inference.get("ctc_weight") and not task.trains_ctc(config):
        raise UserError(f"decoding has a ctc_weight, but this model trains no CTC; set model_conf.{task.ctc_weight}")
    pretrained = _pretrained(recipe, settings, options, config)

    unlike = differences(asdict(own_data), asdict(data))
    languages = "".join(f"_{unlike.pop(key)[1]}" for key in ("src_lang", "tgt_lang") if key in unlike)
    unlike |= differences(apply_method(own_config, method, task), config)
    changed = {key: new for key, (_, new) in unlike.items()}
    if options.pretrained_asr is not None:
        changed["pretrained_asr"] = pretrained
    elif isinstance(pretrained, Run) and (options.asr_config or options.asr_args or options.asr_tag):
        changed["pretrained_asr"] = pretrained.exp
    tag = getattr(options, f"{task.name}_tag") or f"{method}_seed{options.seed}{languages}{_suffix(changed)}"
    exp = Path("exp", f"{task.name}_{tag}")
    return Run(
        recipe=recipe,
        task=task,
        options=options,
        workdir=(options.workdir or Path("work", corpus)).expanduser().resolve(),
        corpus_path=options.corpus and options.corpus.expanduser().resolve(),
        data=data,
        config=config,
        inference=inference,
        exp=exp,
        decode_folder=exp / f"decode{_suffix(differences(own_inference, inference))}",
        pretrained=pretrained,
    )
