# For comparisons on a few thousand sentence pairs, where a run takes minutes on one core.

frontend: embed
frontend_conf:
  embed_dim: 128
  positional_dropout_rate: 0.1

encoder: dropdim_transformer
encoder_conf:
  input_layer: null
  output_size: 128
  attention_heads: 4
  linear_units: 256
  num_blocks: 3
  dropout_rate: 0.1
  attention_dropout_rate: 0.0
  normalize_before: true

decoder: dropdim_transformer
decoder_conf:
  attention_heads: 4
  linear_units: 256
  num_blocks: 3
  dropout_rate: 0.1
  self_attention_dropout_rate: 0.0
  src_attention_dropout_rate: 0.0

model_conf:
  share_decoder_input_output_embed: true
  share_encoder_decoder_input_embed: true
  lsm_weight: 0.0

init: xavier_uniform
scaled_embed_init: true
num_workers: 0
batch_type: length
batch_bins: 3000
max_epoch: 30
grad_clip: 5.0
optim: adam
optim_conf:
  lr: 0.003
  betas: [0.9, 0.98]
  fused: true
scheduler: warmuplr
scheduler_conf:
  warmup_steps: 800

best_model_criterion: [[valid, acc, max]]
keep_nbest_models: 5
