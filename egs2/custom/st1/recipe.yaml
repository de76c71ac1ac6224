# ST on your own data, with a small model.
train_config: conf/train/small_speech.yaml
inference_config: conf/decode/st.yaml
pretrained_asr: custom/asr1  # its `ls` run of the same seed gives the first encoder
feats_type: fbank
src_case: raw
tgt_case: raw
nbpe: 500
inference:
  penalty: auto
