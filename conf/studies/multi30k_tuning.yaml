title: Choosing the settings on a fifth of Multi30k
description: >-
  One seed. Each of the comparison's four rows gets about the same compute: four settings without a consistency weight,
  or two with one. Every row has label smoothing.
recipes: [multi30k/mt1]
scored_on: validation
options: {train_share: 0.2, nbpe: 2000, mt_config: conf/train/reduced_mt.yaml, mt_args: --max_epoch 60}
methods:
  - {label: dropout 0.2, method: ls+ordinary_dropout=0.2}
  - {label: dropout 0.1, method: ls+ordinary_dropout=0.1}
  - {label: dropout 0.15, method: ls+ordinary_dropout=0.15}
  - {label: dropout 0.25, method: ls+ordinary_dropout=0.25}

  - {label: "dropout 0.2, DropDim 0.005", method: ls+ordinary_dropout=0.2+dropdim_random=0.005}
  - {label: "dropout 0.15, DropDim 0.01", method: ls+ordinary_dropout=0.15+dropdim_random=0.01}
  - {label: "dropout 0.1, DropDim 0.05", method: ls+ordinary_dropout=0.1+dropdim_random=0.05}
  - label: dropout 0.15, DropDim 0.1 on inputs
    method: ls+ordinary_dropout=0.15
    block_input: {type: dropdim_random, rate: 0.1}

  - {label: "dropout 0.1, weight 1.5", method: ls+ordinary_dropout=0.1+rdrop=1.5}
  - {label: "dropout 0.1, weight 3", method: ls+ordinary_dropout=0.1+rdrop=3}

  - label: dropout 0.1, weight 1.5, DropDim 0.01 in one pass
    method: ls+ordinary_dropout=0.1+rdrop=1.5+dropdim_random=0.01
    after_residual.passes: second
  - label: dropout 0.1, weight 1.5, DropDim 0.1 on inputs
    method: ls+ordinary_dropout=0.1+rdrop=1.5
    block_input: {type: dropdim_random, rate: 0.1}

  # The baseline, for as long as a run with a consistency weight takes.
  - {label: "dropout 0.2, 120 epochs", method: ls+ordinary_dropout=0.2, mt_args: --max_epoch 120}
  - {label: "dropout 0.3, 120 epochs", method: ls+ordinary_dropout=0.3, mt_args: --max_epoch 120}
