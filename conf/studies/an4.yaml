extends: an4_tuning
scored_on: test
title: Does DropDim help on AN4?
description: Every row has label smoothing and the baseline's tuned dropout. The paper's span is scaled to the model's width.
methods:
  - {method: ls+ordinary_dropout=0.3, label: tuned baseline}
  - {method: ls+ordinary_dropout=0.3+dropdim_random, label: random 0.01}
  - {method: ls+ordinary_dropout=0.3+dropdim_span=2, label: span 2}
  - method: ls+ordinary_dropout=0.3
    label: input 0.1
    encoder_conf.block_input: {type: dropdim_random, rate: 0.1}
    decoder_conf.block_input: {type: dropdim_random, rate: 0.1}
options: {asr_args: --max_epoch 60}
seeds: 3
