title: Attention with and without DropDim (Figure 5)
description: The last layers of an ST model, with the entropy of their attention.
recipes: [must_c/st1]
scored_on: tst-COMMON
methods: [ls, dropdim_random_ls, dropdim_span_ls]
seeds: 3
analysis: [attention]
paper:
  must_c/st1:
    ls: "21.31"
    dropdim_random_ls: "22.59"
    dropdim_span_ls: "22.99"
