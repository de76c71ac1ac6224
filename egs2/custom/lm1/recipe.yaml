# A language model of your own text.
train_config: conf/train/paper_lm.yaml
nbpe: 50000  # words at most
