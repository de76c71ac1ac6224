# MT on Augmented LibriSpeech En-Fr, at the DropDim paper's size.
train_config: conf/train/paper_mt.yaml
inference_config: conf/decode/mt.yaml
tgt_lang: fr
inference:
  penalty: auto
