extends: an4
title: What does DropDim add to R-Drop on AN4, and does longer training match it?
methods:
  - {label: R-Drop, method: ls+ordinary_dropout=0.15+rdrop=1.5}
  - label: R-Drop and DropDim
    method: ls+ordinary_dropout=0.15+rdrop=1.5+dropdim_random=0.01
    after_residual.passes: second
  - {label: "tuned baseline, 120 epochs", method: ls+ordinary_dropout=0.2, asr_args: --max_epoch 120}
