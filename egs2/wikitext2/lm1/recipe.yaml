# A language model of WikiText-2, at the size of O'Neill and Bollegala.
train_config: conf/train/paper_lm.yaml
nbpe: 50000  # words at most
