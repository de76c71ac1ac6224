extends: an4_tuning
title: Does DropDim help on AN4?
description: Every row has label smoothing and the baseline's tuned dropout. The paper's span is scaled to the model's width.
methods:
  - {method: ls, label: tuned baseline}
  - {method: ls+dropdim_random, label: random 0.01}
  - {method: ls+dropdim_span=2, label: span 2}
  - {method: ls+dropdim_input, label: input 0.1}
seeds: 3
