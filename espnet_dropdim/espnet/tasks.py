"""ESPnet's task classes, each imported when it is first asked for, with our classes added to its tables."""

import functools
import importlib
from typing import TYPE_CHECKING

from espnet_dropdim.espnet.imports import quick_imports

with quick_imports():
    from espnet_dropdim.espnet.padding import use_linear_padding_masks
    from espnet_dropdim.nets.hybrids import DropDimConformerEncoder, DropDimEBranchformerEncoder
    from espnet_dropdim.nets.rnn.language_model import DropDimRNN
    from espnet_dropdim.nets.rnn.stream_model import AnnealOnRise
    from espnet_dropdim.nets.transformer.decoder import DropDimTransformerDecoder
    from espnet_dropdim.nets.transformer.encoder import DropDimTransformerEncoder

    # isort: split
    from espnet2.tasks import abs_task

if TYPE_CHECKING:
    from espnet2.train.class_choices import ClassChoices

# Each of these is offered as `dropdim_NAME` wherever the class that it extends is offered as `NAME`.
TWINS = (DropDimTransformerEncoder, DropDimTransformerDecoder, DropDimConformerEncoder, DropDimEBranchformerEncoder)


def _add_our_classes(choices: "ClassChoices") -> None:
    for name, stock in list(choices.classes.items()):
        for twin in TWINS:
            if stock in twin.__bases__:
                choices.classes[f"dropdim_{name}"] = twin
    if choices.name == "lm":
        choices.classes["dropdim_rnn"] = DropDimRNN


@functools.cache
def espnet_task(name: str) -> type[abs_task.AbsTask]:
    """ESPnet's `ASRTask`, `MTTask`, `STTask` or `LMTask`, by our name for the task."""
    with quick_imports():
        task = getattr(importlib.import_module(f"espnet2.tasks.{name}"), f"{name.upper()}Task")
    for choices in task.class_choices_list:  # ST has several encoders and decoders, each with its own table
        _add_our_classes(choices)
    abs_task.scheduler_classes["anneal_on_rise"] = AnnealOnRise
    use_linear_padding_masks()
    return task
