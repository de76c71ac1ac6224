extends: multi30k
title: What does DropDim add to R-Drop on a fifth of Multi30k, and does longer training match it?
methods:
  - {label: R-Drop, method: ls+ordinary_dropout=0.1+rdrop=3}
  - label: R-Drop and DropDim
    method: ls+ordinary_dropout=0.1+rdrop=1.5+dropdim_random=0.01
    after_residual.passes: second
  - {label: "tuned baseline, 120 epochs", method: ls+ordinary_dropout=0.3, mt_args: --max_epoch 120}
