# ST on MuST-C, at the DropDim paper's size.
train_config: conf/train/paper_st.yaml
inference_config: conf/decode/st.yaml
pretrained_asr: must_c/asr1  # its `ls` run of the same seed gives the first encoder
inference:
  penalty: auto
