# ASR on AN4, with a small model and joint CTC.
train_config: conf/train/small_speech.yaml
inference_config: conf/decode/asr.yaml
feats_type: fbank
speed_perturb_factors: [0.9, 1.0, 1.1]
nbpe: 100
train:
  encoder_conf: {dropout_rate: 0.3, positional_dropout_rate: 0.3}
  decoder_conf: {dropout_rate: 0.3, positional_dropout_rate: 0.3}
  model_conf: {ctc_weight: 0.5}
  normalize: utterance_mvn
  batch_bins: 2000
  max_epoch: 50
  keep_nbest_models: 10
  specaug: specaug
  specaug_conf:
    apply_time_warp: false
    freq_mask_width_range: [0, 15]
    num_freq_mask: 2
    time_mask_width_range: [0, 15]
    num_time_mask: 2
inference:
  ctc_weight: 0.6
