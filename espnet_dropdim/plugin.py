"""Importing this module makes `dropdim_transformer` an encoder and a decoder of ESPnet's ASR, MT and ST tasks."""

from espnet_dropdim.nets.decoder import DropDimTransformerDecoder
from espnet_dropdim.nets.encoder import DropDimTransformerEncoder

# isort: split
from espnet2.tasks import asr, mt, st

ESPNET_TASKS = {"asr": asr.ASRTask, "mt": mt.MTTask, "st": st.STTask}

for _task in ESPNET_TASKS.values():
    for _choices in _task.class_choices_list:  # ST has several encoders and decoders, each with its own table
        if "transformer" in _choices.classes:
            _class = DropDimTransformerEncoder if _choices.name.endswith("encoder") else DropDimTransformerDecoder
            _choices.classes["dropdim_transformer"] = _class
