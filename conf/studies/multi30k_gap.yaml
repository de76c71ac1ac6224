extends: multi30k_tuning
scored_on: test_2016_flickr
title: Under-fitting, or a gap between training and inference?
description: Models trained without DropDim and with the paper's rate decode with that noise switched on.
methods:
  - {method: ls+ordinary_dropout=0.2, label: baseline}
  - {method: ls+ordinary_dropout=0.2+dropdim_random=0.05, label: random 0.05}
analysis:
  curves:
  test_noise: {kinds: [dropdim_random], rates: [0.05]}
