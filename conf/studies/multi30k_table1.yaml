extends: multi30k_tuning
scored_on: test_2016_flickr
title: The rows of Table I on a fifth of Multi30k
description: One seed. Every row has the baseline's tuned dropout. Span 20 is the paper's share of the width.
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
