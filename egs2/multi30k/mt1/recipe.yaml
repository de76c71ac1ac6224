# MT on Multi30k, with a small model.
train_config: conf/train/small_mt.yaml
inference_config: conf/decode/mt.yaml
nbpe: 4000
