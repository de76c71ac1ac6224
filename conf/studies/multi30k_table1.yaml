title: The rows of Table I on a fifth of Multi30k
description: One seed. Every row has the baseline's tuned dropout. Span 20 is the paper's share of the width.
recipes: [multi30k/mt1]
scored_on: test_2016_flickr
options: {train_share: 0.2, nbpe: 2000, mt_config: conf/train/reduced_mt.yaml, inference_args: --penalty 0.8}
methods:
  - {method: ordinary_dropout=0.2, label: base}
  - {method: ordinary_dropout=0.2+dropout, label: dropout}
  - {method: ordinary_dropout=0.2+dropattention, label: dropattention}
  - {method: ordinary_dropout=0.2+drophead, label: drophead}
  - {method: ls+ordinary_dropout=0.2, label: ls}
  - {method: ordinary_dropout=0.2+dropdim_random, label: dropdim_random}
  - {method: ls+ordinary_dropout=0.2+dropdim_random, label: dropdim_random_ls, baseline: ls}
  - {method: ordinary_dropout=0.2+dropdim_span=20, label: dropdim_span}
  - {method: ls+ordinary_dropout=0.2+dropdim_span=20, label: dropdim_span_ls, baseline: ls}
