# The demo's ASR and ST model: under a minute of one core. Each recipe adds its task's model_conf.

encoder: dropdim_transformer
encoder_conf:
  input_layer: conv1d2
  output_size: 64
  attention_heads: 4
  linear_units: 64
  positionwise_layer_type: conv1d-linear
  positionwise_conv_kernel_size: 9
  num_blocks: 2
  dropout_rate: 0.1
  attention_dropout_rate: 0.0
  normalize_before: true

decoder: dropdim_transformer
decoder_conf:
  attention_heads: 4
  linear_units: 128
  num_blocks: 1
  dropout_rate: 0.1
  self_attention_dropout_rate: 0.0
  src_attention_dropout_rate: 0.0

model_conf:
  lsm_weight: 0.0

init: xavier_uniform
scaled_embed_init: true
num_workers: 0
batch_type: sorted
batch_size: 16
max_epoch: 12
grad_clip: 5.0
optim: adam
optim_conf:
  lr: 0.005
  betas: [0.9, 0.98]
  fused: true
scheduler: warmuplr
scheduler_conf:
  warmup_steps: 50

best_model_criterion: [[valid, acc, max]]
keep_nbest_models: 2
