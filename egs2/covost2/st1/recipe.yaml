# ST on CoVoST 2, at the DropDim paper's size.
train_config: conf/train/paper_st.yaml
inference_config: conf/decode/st.yaml
pretrained_asr: covost2/asr1  # its `ls` run of the same seed gives the first encoder
src_case: raw
tgt_case: raw
inference:
  penalty: auto
