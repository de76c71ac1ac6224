# MT on Multi30k, with a small model.
train_config: conf/train/small_mt.yaml
inference_config: conf/decode/mt.yaml
nbpe: 4000
train:
  frontend_conf: {positional_dropout_rate: 0.2}
  encoder_conf: {dropout_rate: 0.2, positional_dropout_rate: 0.2}
  decoder_conf: {dropout_rate: 0.2, positional_dropout_rate: 0.2}
  max_epoch: 100
  keep_nbest_models: 10
inference:
  penalty: auto
