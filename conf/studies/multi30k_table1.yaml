extends: multi30k_tuning
title: The rows of Table I on a fifth of Multi30k
description: One seed. Every row has the baseline's tuned dropout, and all but one its label smoothing.
methods:
  - {method: ls+ordinary_dropout=0.2, label: tuned baseline}
  - {method: ordinary_dropout=0.2, label: without label smoothing}
  - {method: ls+ordinary_dropout=0.2+dropout, label: dropout after the residual 0.05}
  - {method: ls+ordinary_dropout=0.2+dropattention, label: DropAttention 0.1}
  - {method: ls+ordinary_dropout=0.2+drophead, label: DropHead 0.1}
  - {method: ls+ordinary_dropout=0.2+dropdim_random=0.05, label: random 0.05}
  - {method: ls+ordinary_dropout=0.2+dropdim_span=20, label: span 20}  # the paper's share of the width
