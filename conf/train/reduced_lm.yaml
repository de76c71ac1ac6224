# For comparisons on about 100,000 words, where a run takes minutes on one core.

lm: dropdim_rnn
lm_conf:
  cell: lstm
  embed_dim: 128
  hidden_size: 128
  num_layers: 2

batch_size: 20  # streams
window: 30
max_epoch: 15
grad_clip: 0.3
optim: adam  # converges in far fewer steps than the paper's SGD
optim_conf:
  lr: 0.005
scheduler: anneal_on_rise
scheduler_conf:
  factor: 0.3

best_model_criterion: [[valid, loss, min]]
keep_nbest_models: 1
