extends: multi30k_tuning
scored_on: test_2016_flickr
title: Do DropDim and consistency training help on a fifth of Multi30k?
description: Every row has label smoothing, and the settings that the validation set chose for it.
methods:
  - {label: tuned baseline, method: ls+ordinary_dropout=0.2}
  - {label: DropDim, method: ls+ordinary_dropout=0.2+dropdim_random=0.005}
  - {label: R-Drop, method: ls+ordinary_dropout=0.1+rdrop=3}
  - label: R-Drop and DropDim
    method: ls+ordinary_dropout=0.1+rdrop=1.5+dropdim_random=0.01
    after_residual.passes: second
seeds: 5
analysis: [curves]
