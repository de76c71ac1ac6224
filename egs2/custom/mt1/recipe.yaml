# MT on your own data, with a small model.
train_config: conf/train/small_mt.yaml
inference_config: conf/decode/mt.yaml
src_case: raw
tgt_case: raw
nbpe: 4000
inference:
  penalty: auto
