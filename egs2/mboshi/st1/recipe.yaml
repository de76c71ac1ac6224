# ST from Mboshi to French, with a small model.
train_config: conf/train/small_speech.yaml
inference_config: conf/decode/st.yaml
pretrained_asr: mboshi/asr1  # its `ls` run of the same seed gives the first encoder
src_lang: mb
tgt_lang: fr
feats_type: fbank
nbpe: 500
train:
  max_epoch: 12
inference:
  penalty: auto
