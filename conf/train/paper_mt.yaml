# The DropDim paper's MT model. It gives no schedule, batch or epochs: those are ESPnet's for MuST-C.

frontend: embed
frontend_conf:
  embed_dim: 256
  positional_dropout_rate: 0.1

encoder: dropdim_transformer
encoder_conf:
  input_layer: null
  output_size: 256
  attention_heads: 4
  linear_units: 2048
  num_blocks: 6
  dropout_rate: 0.1
  attention_dropout_rate: 0.0
  normalize_before: true

decoder: dropdim_transformer
decoder_conf:
  attention_heads: 4
  linear_units: 2048
  num_blocks: 6
  dropout_rate: 0.1
  self_attention_dropout_rate: 0.0
  src_attention_dropout_rate: 0.0

model_conf:
  lsm_weight: 0.0

init: xavier_uniform
batch_type: folded
batch_size: 96
max_epoch: 100
grad_clip: 5.0
optim: adam
optim_conf:
  lr: 0.0007
  betas: [0.9, 0.98]
scheduler: warmuplr
scheduler_conf:
  warmup_steps: 8000

best_model_criterion: [[valid, acc, max]]
keep_nbest_models: 5
