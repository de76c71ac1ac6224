extends: multi30k_tuning
scored_on: test_2016_flickr
title: Does DropDim help on a fifth of Multi30k?
description: Every row has label smoothing and the baseline's tuned dropout, and the rate that the validation set chose.
methods:
  - {method: ls+ordinary_dropout=0.2, label: tuned baseline}
  - {method: ls+ordinary_dropout=0.2+dropdim_random=0.005, label: random 0.005}
  - {method: ls+ordinary_dropout=0.2+dropdim_span=2, label: span 2}
  - method: ls+ordinary_dropout=0.2
    label: input 0.1
    encoder_conf.block_input: {type: dropdim_random, rate: 0.1}
    decoder_conf.block_input: {type: dropdim_random, rate: 0.1}
sweep:
  max_epoch: [30, 60]
columns: max_epoch
seeds: 3
