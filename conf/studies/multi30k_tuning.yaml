title: Choosing the settings on a fifth of Multi30k
description: One seed. Every row has label smoothing, and ordinary dropout at 0.2 unless it says otherwise.
recipes: [multi30k/mt1]
scored_on: validation
options: {train_share: 0.2, nbpe: 2000, mt_config: conf/train/reduced_mt.yaml, inference_args: --penalty 0.8}
methods:
  - {method: ls+ordinary_dropout=0.2, label: baseline}
  - {method: ls, label: dropout 0.1}
  - {method: ls+ordinary_dropout=0.3, label: dropout 0.3}
  - {method: ls+ordinary_dropout=0.2, label: twice the learning rate, optim_conf.lr: 0.006}
  - {method: ls+ordinary_dropout=0.2+dropdim_random=0.005, label: random 0.005}
  - {method: ls+ordinary_dropout=0.2+dropdim_random=0.05, label: random 0.05}
  - {method: ls+ordinary_dropout=0.2+dropdim_span=2, label: span 2}
  - {method: ls+ordinary_dropout=0.2+dropdim_span=4, label: span 4}
  - method: ls+ordinary_dropout=0.2
    label: input 0.1
    encoder_conf.block_input: {type: dropdim_random, rate: 0.1}
    decoder_conf.block_input: {type: dropdim_random, rate: 0.1}
  - method: ls+ordinary_dropout=0.2
    label: random rising to 0.02
    encoder_conf.after_residual: {type: dropdim_random, rate: 0.02, schedule: linear}
    decoder_conf.after_residual: {type: dropdim_random, rate: 0.02, schedule: linear}
  - method: ls+ordinary_dropout=0.2
    label: a learnt rate from 0.01
    encoder_conf.after_residual: {type: concrete, rate: 0.01}
    decoder_conf.after_residual: {type: concrete, rate: 0.01}
  - {method: ls+ordinary_dropout=0.2, label: "baseline, 60 epochs", max_epoch: 60}
  - {method: ls+ordinary_dropout=0.3, label: "dropout 0.3, 60 epochs", max_epoch: 60, baseline: "baseline, 60 epochs"}
  - {method: ls+ordinary_dropout=0.2+dropdim_random=0.005, label: "random 0.005, 60 epochs", max_epoch: 60, baseline: "baseline, 60 epochs"}
  - method: ls+ordinary_dropout=0.2
    label: input 0.1, 60 epochs
    max_epoch: 60
    baseline: baseline, 60 epochs
    encoder_conf.block_input: {type: dropdim_random, rate: 0.1}
    decoder_conf.block_input: {type: dropdim_random, rate: 0.1}
  - {method: ls+ordinary_dropout=0.2+dropdim_random=0.05, label: "random 0.05, 60 epochs", max_epoch: 60, baseline: "baseline, 60 epochs"}
analysis: [curves]
