# ASR on Mboshi, with a small model and joint CTC.
train_config: conf/train/small_speech.yaml
inference_config: conf/decode/asr.yaml
src_lang: mb
tgt_lang: fr
feats_type: fbank
nbpe: 500
train:
  model_conf: {ctc_weight: 0.5}
  max_epoch: 10
inference:
  ctc_weight: 0.3
