extends: an4_tuning
scored_on: test
title: Do DropDim and consistency training help on AN4?
description: Every row has label smoothing, and the settings that the validation set chose for it.
methods:
  - {label: tuned baseline, method: ls+ordinary_dropout=0.2}
  - {label: DropDim, method: ls+ordinary_dropout=0.2+dropdim_random=0.01}
  - {label: R-Drop, method: ls+ordinary_dropout=0.15+rdrop=1.5}
  - label: R-Drop and DropDim
    method: ls+ordinary_dropout=0.15+rdrop=1.5+dropdim_random=0.01
    after_residual.passes: second
seeds: 3
analysis: [curves]
