# ASR on the synthetic demo corpus.
train_config: conf/train/demo_speech.yaml
inference_config: conf/decode/asr.yaml
train:
  model_conf: {ctc_weight: 0.3}
