"""From a recipe and a user's options to a run."""

from dataclasses import replace
from pathlib import Path

from espnet_dropdim.experiment.identity import Identity
from espnet_dropdim.recipe.length_bonus import with_the_bonus_it_was_trained_for
from espnet_dropdim.recipe.methods import method_overlay, parse_methods, regularisers, with_noises_at_both_sides
from espnet_dropdim.recipe.options import ConfigOptions, RunOptions, applies_to
from espnet_dropdim.recipe.parent import Parent
from espnet_dropdim.recipe.recipes import Recipe, plain_name, read_recipe, with_shorter_warm_up
from espnet_dropdim.recipe.run import Decoding, Run
from espnet_dropdim.support.config import SHARE, Config, flatten, merge, read_espnet_config
from espnet_dropdim.support.errors import UserError
from espnet_dropdim.support.files import digest

_ENCODER_SHAPE = ("input_layer", "output_size", "linear_units", "num_blocks", "attention_heads", "normalize_before")


def _check_options(recipe: Recipe, options: RunOptions) -> None:
    if options.machine.num_nodes > 1 and options.machine.launcher != "slurm":
        raise UserError("--num_nodes above 1 needs --launcher slurm")
    if options.stop_stage is not None and options.stage > options.stop_stage:
        raise UserError(f"--stage {options.stage} comes after --stop_stage {options.stop_stage}")
    given = [f"{job}_{kind}" for job, own in options.configs.items() for kind, value in vars(own).items() if value]
    given += [name for name in ("pretrained_asr", "init_from") if getattr(options, name)]
    for name in [*given, *options.data]:
        if not applies_to(name, recipe.task):
            raise UserError(f"--{name} does not apply to {recipe.name}")


def _config_in_use(own: Config, options: ConfigOptions) -> Config:
    """A user's file replaces the recipe's config. It may be one of ours, such as conf/train/paper_st.yaml."""
    if not options.config:
        return own
    path, shipped = Path(options.config), SHARE / options.config
    return read_espnet_config(shipped if shipped.exists() and not path.exists() else path)


def _parent(recipe: Recipe, options: RunOptions) -> Parent | None:
    if options.init_from is None or options.init_from.lower() == "none":
        return None
    parent = Parent.read(Path(options.init_from), recipe)
    parent.check_options(options)
    return parent


def _code_folders(options: RunOptions, given: ConfigOptions) -> tuple[Path, ...]:
    """Jobs run in the work folder, so they are told where the command was given, and where its config lies."""
    beside_config = [Path(given.config).parent] if given.config else []
    return tuple(folder.absolute() for folder in (Path(), *beside_config, *options.code_folders))


def _inference(recipe: Recipe, options: RunOptions, config: Config) -> tuple[Config, Config]:
    """The recipe's decoding settings for this model, and the run's."""
    own, given, has_ctc = recipe.inference, options.config_of("inference"), recipe.task.trains_ctc(config)
    if own and not has_ctc and not given.config:  # the recipe's weight is for its own model
        own = own | {"ctc_weight": 0.0}
    inference = merge(_config_in_use(own, given), given.args)
    if inference.get("ctc_weight") and not has_ctc:
        setting = f"model_conf.{recipe.task.ctc_weight}"
        raise UserError(f"decoding has a ctc_weight, but this model trains no CTC; set {setting}")
    return own, inference


def _pretrained(recipe: Recipe, options: RunOptions, config: Config) -> Run | Path | None:
    if options.pretrained_asr is not None:
        return None if options.pretrained_asr.lower() == "none" else Path(options.pretrained_asr).absolute()
    if recipe.pretrained_asr is None:
        return None
    asr = plan(recipe.pretrained_asr, replace(options, method="ls", configs={"asr": options.config_of("asr")}))
    theirs, ours = asr.config.get("encoder_conf", {}), config.get("encoder_conf", {})
    set_in_both = [key for key in _ENCODER_SHAPE if None not in (theirs.get(key), ours.get(key))]
    if unlike := [key for key in set_in_both if theirs[key] != ours[key]]:
        raise UserError(
            f"{recipe.name} starts from the encoder of {asr.recipe}, but their encoder_conf differs in "
            f"{', '.join(unlike)}. Make the same change with --asr_args or --asr_config, or give --pretrained_asr none"
        )
    return asr


def _named_settings(recipe: Recipe, options: RunOptions, in_use: Config, method: str, args: Config) -> frozenset[str]:
    task, given = recipe.task, options.config_of(recipe.task.name)
    named = set(flatten(args))
    if given.config:
        named |= {*flatten(in_use), *flatten(recipe.config)}
    if options.method:
        named |= {*flatten(method_overlay(in_use, method, task)), *task.noise_settings}
        named |= {"model_conf.lsm_weight", "consistency"}
    if options.seed is not None:
        named.add("seed")
    return frozenset(named)


def _check_base(run: Run) -> None:
    """`base` is the row without label smoothing and without a noise."""
    if run.options.method and run.method == "base" and run.inherited and not run.experiment.record_file.exists():
        raise UserError(
            f"the method base has no label smoothing and no noise, but {run.options.config_of(run.task.name).config} "
            f"sets {', '.join(sorted(run.inherited))}. Take that out of the config, or name it in the method, as in "
            "`ls`. A run without --method trains the config as it stands"
        )


def plan(recipe_name: str, options: RunOptions) -> Run:
    recipe = read_recipe(plain_name(recipe_name))
    task = recipe.task
    _check_options(recipe, options)
    parent = _parent(recipe, options)
    if parent:
        recipe = parent.in_place_of(recipe)
    data = options.data_over(recipe.data)
    if parent:  # --nbpe can only repeat the parent's
        data = replace(data, nbpe=recipe.data.nbpe)
    if task.translates and data.src_lang == data.tgt_lang:
        raise UserError(f"--src_lang and --tgt_lang are both {data.src_lang!r}")

    given = options.config_of(task.name)
    in_use = _config_in_use(recipe.config, given)
    if parent:
        in_use = merge(parent.network, in_use)
    args = with_noises_at_both_sides(given.args, in_use, task)
    method = "+".join(map(str, parse_methods(options.method or "base", task)))
    overlay = method_overlay(in_use, method, task)
    config = merge(with_shorter_warm_up(merge(in_use, overlay), 1 if parent else data.train_share), args)
    if parent:
        parent.check_network(config)
    own_inference, inference = _inference(recipe, options, config)
    pretrained = _pretrained(recipe, options, config)
    start = pretrained.identity if isinstance(pretrained, Run) else (digest(pretrained) if pretrained else None)
    seed = 1 if options.seed is None else options.seed
    workdir = (options.workdir or Path("work", recipe.name.partition("/")[0])).expanduser().resolve()
    asked_for = regularisers(merge(overlay, args), task)

    run = Run(
        recipe=recipe.name,
        task=task,
        options=options,
        workdir=workdir,
        corpus_path=options.corpus and options.corpus.expanduser().resolve(),
        method=method,
        seed=seed,
        data=data,
        config=config,
        inference=inference,
        own_inference=own_inference,
        pretrained=pretrained,
        parent=parent,
        code_folders=_code_folders(options, given),
        identity=Identity.of_recipe_run(task, config, seed, data, start, parent.content if parent else None),
        named_settings=_named_settings(recipe, options, in_use, method, args),
        inherited=frozenset(regularisers(config, task) - asked_for),
    )
    _check_base(run)
    return with_the_bonus_it_was_trained_for(run)


def cascade(asr: Run, mt: Run) -> Run:
    """The MT run as it translates the ASR run's output."""
    return replace(mt, transcriber=replace(asr, decoding=Decoding.CHOSEN_UNLESS_ANOTHER_IS))
