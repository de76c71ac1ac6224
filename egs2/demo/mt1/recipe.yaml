# MT on the synthetic demo corpus.
train_config: conf/train/demo_mt.yaml
inference_config: conf/decode/mt.yaml
inference:
  penalty: auto
