title: Under-fitting, or a gap between training and inference?
description: Models trained without DropDim and with the paper's rate decode with that noise switched on.
recipes: [multi30k/mt1]
scored_on: test_2016_flickr
options: {train_share: 0.2, nbpe: 2000, mt_config: conf/train/reduced_mt.yaml, inference_args: --penalty 0.8}
methods:
  - {method: ls+ordinary_dropout=0.2, label: baseline}
  - {method: ls+ordinary_dropout=0.2+dropdim_random=0.05, label: random 0.05}
analysis:
  curves:
  test_noise: {kinds: [dropdim_random], rates: [0.05]}
