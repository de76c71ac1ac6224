# MT from Mboshi to French, with a small model: the second half of a cascade.
train_config: conf/train/small_mt.yaml
inference_config: conf/decode/mt.yaml
src_lang: mb
tgt_lang: fr
nbpe: 500
train:
  max_epoch: 40
inference:
  penalty: auto
