"""`--init_from`: the model that a run fine-tunes, and what it fixes of that run's settings."""

import re
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from espnet_dropdim.data.corpora import CORPORA
from espnet_dropdim.experiment.folder import Experiment
from espnet_dropdim.experiment.identity import (
    FROM_THE_STAGES,
    HARMLESS,
    deciding_settings,
    differences,
    plain_settings,
    training_defaults,
)
from espnet_dropdim.experiment.trained import TrainedModel, needed_files
from espnet_dropdim.recipe.options import RunOptions
from espnet_dropdim.recipe.recipes import Recipe
from espnet_dropdim.support.config import Config, flatten, merge, nested
from espnet_dropdim.support.errors import UserError
from espnet_dropdim.support.files import digest_files
from espnet_dropdim.tasks import NOISE_KEYS

# The settings that make up the network, and those among them that act in training only.
_NETWORK = re.compile(r"(\w*(encoder|decoder)|frontend|normalize|model|ctc)(_conf(\..*)?)?")
_IN_TRAINING_ONLY = re.compile(
    rf"dropout|layer_drop|stochastic_depth|{'|'.join(NOISE_KEYS)}|model_conf\.(\w*(weight|mtlalpha|loss)$|report_)"
)
# A method adds these, or they say where the parent itself started.
_NOT_INHERITED = re.compile(
    rf"\w+_conf\.({'|'.join(NOISE_KEYS)})(\..*)?|model_conf\.(lsm_weight|report_\w+)|consistency"
    r"|seed|init_param|ignore_init_mismatch|freeze_param"
)


def content_of(model: TrainedModel) -> str:
    """A fingerprint of its weights, vocabulary and statistics."""
    return digest_files([model.weights, *(Path(section[key]) for section, key in needed_files(model.config))])


@dataclass(frozen=True)
class Parent:
    model: TrainedModel
    content: str

    @classmethod
    def read(cls, path: Path, recipe: Recipe) -> "Parent":
        try:
            model = TrainedModel.read(path.expanduser().absolute())
        except UserError as error:
            raise UserError(f"--init_from: {error}") from None
        if model.task is not recipe.task:
            way_out = "; --pretrained_asr takes an ASR model's encoder" * (recipe.pretrained_asr is not None)
            raise UserError(
                f"--init_from: {path} is for {model.task.name.upper()}, and {recipe.name} is for "
                f"{recipe.task.name.upper()}{way_out}"
            )
        if not model.preparation.from_recipe:
            raise UserError(
                f"--init_from: no recipe of ours trained {path}, so its features and text rules are unknown. "
                "Fine-tune it in its own recipe, with ESPnet's --init_param"
            )
        return cls(model, content_of(model))

    @property
    def name(self) -> str:
        """For folders."""
        return self.content[:8]

    @cached_property
    def config(self) -> Config:
        """How it was trained, without its noises and its label smoothing, and without what the stages set."""
        own, defaults = flatten(self.model.config), training_defaults(self.model.task)
        config: Config = {}
        for key in deciding_settings(self.model.config, defaults):
            is_a_setting = "." in key or key in defaults  # another version of ESPnet has other flags
            if is_a_setting and not (FROM_THE_STAGES.fullmatch(key) or _NOT_INHERITED.fullmatch(key)):
                config = merge(config, nested(key, own[key]))
        if self.model.task.speech:  # ESPnet notes that a model of features has none, and refuses that as a setting
            config.pop("frontend", None)
        return config

    @property
    def network(self) -> Config:
        return {key: value for key, value in self.config.items() if _NETWORK.fullmatch(key)}

    @property
    def fixed_data(self) -> Config:
        """The data options that a fine-tuning cannot choose."""
        preparation = self.model.preparation
        fixed = {name: getattr(preparation, name) for name in ("src_case", "tgt_case", "feats_type")}
        return {name: value for name, value in fixed.items() if value}

    def in_place_of(self, recipe: Recipe) -> Recipe:
        """The recipe with this model's settings. Only a corpus that has one pair of languages keeps its own."""
        data, corpus = replace(recipe.data, **self.fixed_data), recipe.name.partition("/")[0]
        if corpus == "custom" or CORPORA[corpus].language_pairs:
            own = self.model.preparation
            data = replace(data, src_lang=own.src_lang or data.src_lang, tgt_lang=own.tgt_lang or data.tgt_lang)
        config = {key: value for key, value in recipe.config.items() if key in HARMLESS} | self.config
        return replace(recipe, data=data, config=config, inference=self.model.inference, pretrained_asr=None)

    def check_options(self, options: RunOptions) -> None:
        if options.pretrained_asr not in (None, "none"):
            raise UserError("--init_from gives every weight, so it does not go with --pretrained_asr")
        for name, own in self.fixed_data.items():
            if options.data.get(name, own) != own:
                raise UserError(f"--{name} {options.data[name]}: the model of --init_from needs {own}; leave it out")
        record = Experiment(self.model.config_file.parent).record()
        sizes = (None, len(self.model.config["token_list"]), record and record.identity.sources.get("nbpe"))
        if options.data.get("nbpe") not in sizes:
            raise UserError("--nbpe: a run with --init_from keeps that model's vocabulary; leave it out")

    def check_network(self, config: Config) -> None:
        """Some changes, such as the number of heads, would still load every weight and yet make another model."""
        defaults = plain_settings(training_defaults(self.model.task))
        theirs, ours = (defaults | plain_settings(each) for each in (self.config, config))
        changes = [
            f"\n  {key}: {before} -> {after}"
            for key, (before, after) in differences(theirs, ours).items()
            if _NETWORK.fullmatch(key)
            and not _IN_TRAINING_ONLY.search(key)
            and str(before).removeprefix("dropdim_") != str(after).removeprefix("dropdim_")
        ]
        if changes:
            raise UserError(f"a run with --init_from keeps that model's network; leave these out:{''.join(changes)}")
