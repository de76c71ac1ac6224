# The demo's language model: a second or two of one core.

lm: dropdim_rnn
lm_conf:
  cell: lstm
  embed_dim: 64
  hidden_size: 64
  num_layers: 2

batch_size: 8  # streams
window: 15
max_epoch: 4
grad_clip: 0.3
optim: adam  # under SGD, a highway cell this narrow takes many epochs to start learning
optim_conf:
  lr: 0.01
scheduler: anneal_on_rise
scheduler_conf:
  factor: 0.3

best_model_criterion: [[valid, loss, min]]
keep_nbest_models: 1
use_matplotlib: false
