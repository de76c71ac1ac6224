# ASR on your own data, with a small model.
train_config: conf/train/small_speech.yaml
inference_config: conf/decode/asr.yaml
feats_type: fbank
src_case: raw
tgt_case: raw
nbpe: 500
train:
  model_conf: {ctc_weight: 0.5}
inference:
  ctc_weight: 0.3
