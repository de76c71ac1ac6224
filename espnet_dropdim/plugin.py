"""Importing this module adds our encoders, decoder, language model and scheduler to ESPnet's tasks."""

from espnet_dropdim.espnet import versions  # noqa: F401  (it must run before ESPnet's own modules are imported)
from espnet_dropdim.nets.hybrids import DropDimConformerEncoder, DropDimEBranchformerEncoder
from espnet_dropdim.nets.rnn.language_model import DropDimRNN
from espnet_dropdim.nets.rnn.stream_model import AnnealOnRise
from espnet_dropdim.nets.transformer.decoder import DropDimTransformerDecoder
from espnet_dropdim.nets.transformer.encoder import DropDimTransformerEncoder

# isort: split
from espnet2.tasks import abs_task, asr, lm, mt, st

ESPNET_TASKS = {"asr": asr.ASRTask, "mt": mt.MTTask, "st": st.STTask, "lm": lm.LMTask}

_OURS = (DropDimTransformerEncoder, DropDimTransformerDecoder, DropDimConformerEncoder, DropDimEBranchformerEncoder)

for _task in ESPNET_TASKS.values():
    for _choices in _task.class_choices_list:  # ST has several encoders and decoders, each with its own table
        for _name, _stock in list(_choices.classes.items()):
            _choices.classes |= {f"dropdim_{_name}": ours for ours in _OURS if _stock in ours.__bases__}

lm.lm_choices.classes["dropdim_rnn"] = DropDimRNN
abs_task.scheduler_classes["anneal_on_rise"] = AnnealOnRise
