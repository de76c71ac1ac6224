# ST on Augmented LibriSpeech En-Fr, at the DropDim paper's size.
train_config: conf/train/paper_st.yaml
inference_config: conf/decode/st.yaml
pretrained_asr: libri_trans/asr1  # its `ls` run of the same seed gives the first encoder
tgt_lang: fr
inference:
  penalty: auto
