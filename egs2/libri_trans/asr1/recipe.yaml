# ASR on Augmented LibriSpeech En-Fr, at the DropDim paper's size.
train_config: conf/train/paper_asr.yaml
inference_config: conf/decode/asr.yaml
tgt_lang: fr
