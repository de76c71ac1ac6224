title: DropDim(span) in ASR on Mboshi
description: One seed, with the reduced model of the AN4 studies, its dropout at 0.1, and few epochs.
recipes: [mboshi/asr1]
options:
  nbpe: 100
  asr_config: conf/train/reduced_speech.yaml
  asr_args: --max_epoch 6 --keep_nbest_models 2
  inference_args: --ctc_weight 0.6
methods:
  - {method: ls, label: baseline}
  - {method: ls+dropdim_span=2, label: span 2}
analysis: [curves]
