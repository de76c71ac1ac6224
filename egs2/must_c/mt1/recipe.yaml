# MT on MuST-C, at the DropDim paper's size.
train_config: conf/train/paper_mt.yaml
inference_config: conf/decode/mt.yaml
inference:
  penalty: auto
