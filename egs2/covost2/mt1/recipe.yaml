# MT on CoVoST 2, at the DropDim paper's size.
train_config: conf/train/paper_mt.yaml
inference_config: conf/decode/mt.yaml
src_case: raw
tgt_case: raw
inference:
  penalty: auto
