title: Choosing the settings on AN4
description: >-
  One seed. Each of the comparison's four rows gets about the same compute: two settings without a consistency weight,
  or one with it. Every row has label smoothing.
recipes: [an4/asr1]
scored_on: validation
options: {speed_perturb_factors: 1.0, asr_config: conf/train/reduced_speech.yaml, asr_args: --max_epoch 60}
methods:
  - {label: dropout 0.2, method: ls+ordinary_dropout=0.2}
  - {label: dropout 0.3, method: ls+ordinary_dropout=0.3}

  - {label: "dropout 0.2, DropDim 0.01", method: ls+ordinary_dropout=0.2+dropdim_random=0.01}
  - {label: "dropout 0.3, DropDim 0.005", method: ls+ordinary_dropout=0.3+dropdim_random=0.005}

  - {label: "dropout 0.15, weight 1.5", method: ls+ordinary_dropout=0.15+rdrop=1.5}

  - label: dropout 0.15, weight 1.5, DropDim 0.01 in one pass
    method: ls+ordinary_dropout=0.15+rdrop=1.5+dropdim_random=0.01
    after_residual.passes: second

  # The baseline, for as long as a run with a consistency weight takes.
  - {label: "dropout 0.2, 120 epochs", method: ls+ordinary_dropout=0.2, asr_args: --max_epoch 120}
  - {label: "dropout 0.3, 120 epochs", method: ls+ordinary_dropout=0.3, asr_args: --max_epoch 120}
