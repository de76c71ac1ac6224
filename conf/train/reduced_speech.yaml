# For comparisons on about an hour of speech, where a run takes minutes on one core.

encoder: dropdim_transformer
encoder_conf:
  input_layer: conv2d
  output_size: 64
  attention_heads: 4
  linear_units: 128
  positionwise_layer_type: conv1d-linear  # local context, which attention is slow to learn from little speech
  positionwise_conv_kernel_size: 7
  num_blocks: 4
  dropout_rate: 0.1
  attention_dropout_rate: 0.0
  normalize_before: true

decoder: dropdim_transformer
decoder_conf:
  attention_heads: 4
  linear_units: 128
  num_blocks: 2
  dropout_rate: 0.1
  self_attention_dropout_rate: 0.0
  src_attention_dropout_rate: 0.0

model_conf:
  ctc_weight: 0.5
  lsm_weight: 0.0

normalize: utterance_mvn
specaug: specaug
specaug_conf:
  apply_time_warp: false
  freq_mask_width_range: [0, 15]
  num_freq_mask: 2
  time_mask_width_range: [0, 15]
  num_time_mask: 2

init: xavier_uniform
scaled_embed_init: true
num_workers: 0
batch_type: length
batch_bins: 2000
max_epoch: 30
grad_clip: 5.0
optim: adam
optim_conf:
  lr: 0.003
  betas: [0.9, 0.98]
  fused: true
scheduler: warmuplr
scheduler_conf:
  warmup_steps: 500

best_model_criterion: [[valid, acc, max]]
keep_nbest_models: 5
