title: The rate p and the maximum span α (Figure 2)
description: Every row has label smoothing. The best value of each sweep is chosen on the validation set.
recipes: [must_c/asr1, must_c/mt1, must_c/st1]
scored_on: tst-COMMON
methods:
  - ls
  - {method: dropdim_random_ls, sweep: {value: [0.005, 0.01, 0.05, 0.1, 0.2]}}
  - {method: dropdim_span_ls, sweep: {value: [5, 10, 20, 30, 40, 60]}}
seeds: 3
paper:
  must_c/asr1:
    ls: "16.8"
    dropdim_random_ls=0.01: "15.3"
    dropdim_span_ls=10: "15.1"
  must_c/mt1:
    ls: "27.88"
    dropdim_random_ls=0.05: "28.32"
    dropdim_span_ls=40: "28.38"
  must_c/st1:
    ls: "21.31"
    dropdim_random_ls=0.1: "22.59"
    dropdim_span_ls=30: "22.99"
