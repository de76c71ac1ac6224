# O'Neill and Bollegala's language model. They give no hidden size.

lm: dropdim_rnn
lm_conf:
  cell: lstm
  embed_dim: 300
  hidden_size: 300
  num_layers: 2

batch_size: 64  # streams
window: 30
max_epoch: 40
grad_clip: 0.3
optim: sgd
optim_conf:
  lr: 10.0
scheduler: anneal_on_rise
scheduler_conf:
  factor: 0.3

best_model_criterion: [[valid, loss, min]]
keep_nbest_models: 1
