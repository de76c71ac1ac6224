# ASR on AN4, with a small model and joint CTC.
train_config: conf/train/small_speech.yaml
inference_config: conf/decode/asr.yaml
feats_type: fbank
speed_perturb_factors: [0.9, 1.0, 1.1]
nbpe: 100
train:
  model_conf: {ctc_weight: 0.3}
inference:
  ctc_weight: 0.3
