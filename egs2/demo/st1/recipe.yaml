# ST on the synthetic demo corpus.
train_config: conf/train/demo_speech.yaml
inference_config: conf/decode/st.yaml
pretrained_asr: demo/asr1  # its `ls` run of the same seed gives the first encoder
inference:
  penalty: auto
