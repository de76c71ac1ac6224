title: Choosing the settings on AN4
description: One seed. Every row has label smoothing, and ordinary dropout at 0.1 unless it says otherwise.
recipes: [an4/asr1]
scored_on: validation
options: {speed_perturb_factors: 1.0, asr_config: conf/train/reduced_speech.yaml}
methods:
  - {method: ls, label: baseline}
  - {method: ls+ordinary_dropout=0.2, label: dropout 0.2}
  - {method: ls, label: twice the batch, batch_bins: 4000}
  - {method: ls, label: "twice the batch, 30 subwords", batch_bins: 4000, nbpe: 30}
  - {method: ls, label: "twice the batch, CTC weight 0.3", batch_bins: 4000, inference_args: --ctc_weight 0.3}
  - {method: ls, label: "twice the batch, CTC weight 0.9", batch_bins: 4000, inference_args: --ctc_weight 0.9}
  - {method: ls, label: "baseline, 60 epochs", max_epoch: 60}
  - {method: ls+ordinary_dropout=0.2, label: "dropout 0.2, 60 epochs", max_epoch: 60, baseline: "baseline, 60 epochs"}
  - {method: ls+ordinary_dropout=0.3, label: "dropout 0.3, 60 epochs", max_epoch: 60, baseline: "baseline, 60 epochs"}
analysis: [curves]
