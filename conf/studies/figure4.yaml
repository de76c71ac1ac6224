title: DropDim with less data, and with speed perturbation (Figure 4)
description: Nested shares of the training set. The vocabulary and the ASR encoder come from the same share.
recipes: [must_c/st1]
scored_on: tst-COMMON
methods: [ls, dropdim_span_ls]
sweep:
  speed_perturb_factors: ["1.0", 0.9 1.0 1.1]
  train_share: [0.025, 0.125, 0.25, 1]  # of MuST-C En-De: 10, 50, 100 and 400 hours
seeds: 3
