# A language model of the synthetic demo text.
train_config: conf/train/demo_lm.yaml
nbpe: 50000  # words at most
