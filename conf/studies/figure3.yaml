title: Dropout and DropDim at test time (Figure 3)
description: An ST model trained without either decodes with one of them switched on after every residual sum.
recipes: [must_c/st1]
scored_on: tst-COMMON
methods: [ls]
seeds: 3
analysis:
  test_noise: {kinds: [bernoulli, dropdim_random], rates: [0.05, 0.1, 0.15, 0.2, 0.25, 0.3]}
paper:
  must_c/st1:
    ls: "21.31"
