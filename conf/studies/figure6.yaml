title: Training with and without DropDim (Figure 6)
description: Every row has label smoothing, so their losses compare.
recipes: [must_c/st1]
scored_on: tst-COMMON
methods: [ls, dropdim_random_ls, dropdim_span_ls]
seeds: 3
analysis: [curves]
paper:
  must_c/st1:
    ls: "21.31"
    dropdim_random_ls: "22.59"
    dropdim_span_ls: "22.99"
