"""`--init_param` with weights whose rows stand for the tokens of another vocabulary."""

import re
from collections.abc import Iterator
from pathlib import Path

from espnet_dropdim.experiment.folder import Experiment
from espnet_dropdim.experiment.weights import load_tensors
from espnet_dropdim.support.config import Config, read_written_config
from espnet_dropdim.support.errors import UserError
from espnet_dropdim.support.files import read_lines

_ROW_PER_TOKEN = re.compile(r"(.*\.)?(embed(\.0|ding)?|output(_layer)?|ctc_lo|lm\.(en|de)coder)\.weight")
_SOURCE_SIDE = ("frontend.", "extra_asr_decoder.", "extra_mt_encoder.")


def _vocabulary_of(name: str, config: Config) -> list[str]:
    """The tokens that this weight's rows stand for. ST's `ctc` is over the transcript."""
    is_st = "st_joint_net_conf" in config
    of_source = name.startswith(_SOURCE_SIDE) or (is_st and name.startswith("ctc."))
    tokens = (of_source and config.get("src_token_list")) or config.get("token_list") or []
    return [line.rstrip() for line in read_lines(Path(tokens))] if isinstance(tokens, str) else list(tokens)


def _taken_weights(init_param: str) -> Iterator[tuple[str, str, int]]:
    """(name in the file, name in the model, rows) of each matrix that ESPnet's FILE:FROM:TO:EXCLUDED takes."""
    file, source, target, excluded = [*init_param.split(":"), "", "", ""][:4]
    for name, value in load_tensors(Path(file)).items():
        is_excluded = excluded and name.startswith(tuple(excluded.split(",")))
        if name.startswith(source) and not is_excluded and _ROW_PER_TOKEN.fullmatch(name):
            inner_name = name.removeprefix(f"{source}.")
            yield name, f"{target}.{inner_name}" if target else inner_name, len(value)


def check_vocabularies(settings: Config) -> None:
    """Where the weights' own config.yaml lies beside them, refuse to take their tokens' rows for other tokens."""
    for init_param in settings["init_param"]:
        file = Path(init_param.partition(":")[0])
        parent = Experiment(file.parent)
        if not (file.is_file() and parent.config_file.is_file()):
            continue
        parent_config = read_written_config(parent.config_file)
        for name, new_name, rows in _taken_weights(init_param):
            theirs, ours = _vocabulary_of(name, parent_config), _vocabulary_of(new_name, settings)
            espnet_skips_it = len(theirs) != len(ours) and settings["ignore_init_mismatch"]
            if rows == len(theirs) and theirs != ours and not espnet_skips_it:
                raise UserError(
                    f"init_param: {file} was trained with another vocabulary than this run's, so the rows of {name} "
                    "would stand for other tokens. Train with that model's own vocabulary, or leave those weights "
                    f"out, as in {file}:::{name.removesuffix('.weight')}"
                )
