# ASR on CoVoST 2, at the DropDim paper's size.
train_config: conf/train/paper_asr.yaml
inference_config: conf/decode/asr.yaml
src_case: raw
tgt_case: raw
