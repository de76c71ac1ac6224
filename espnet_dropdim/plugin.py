"""Importing this module makes `dropdim_transformer` an encoder and a decoder of ESPnet's ASR, MT and ST tasks."""

from espnet_dropdim.nets.decoder import DropDimTransformerDecoder
from espnet_dropdim.nets.encoder import DropDimTransformerEncoder
from espnet_dropdim.nets.rnn import DropDimRNN
from espnet_dropdim.nets.stream_model import AnnealOnRise

# isort: split
from espnet2.tasks import abs_task, asr, lm, mt, st

ESPNET_TASKS = {"asr": asr.ASRTask, "mt": mt.MTTask, "st": st.STTask, "lm": lm.LMTask}

lm.lm_choices.classes["dropdim_rnn"] = DropDimRNN
abs_task.scheduler_classes["anneal_on_rise"] = AnnealOnRise

for _task in ESPNET_TASKS.values():
    for _choices in _task.class_choices_list:  # ST has several encoders and decoders, each with its own table
        if "transformer" in _choices.classes and _choices.name != "lm":
            _class = DropDimTransformerEncoder if _choices.name.endswith("encoder") else DropDimTransformerDecoder
            _choices.classes["dropdim_transformer"] = _class
