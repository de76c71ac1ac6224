title: DropDim beside other regularisers (Table I)
description: Nine methods on ASR, MT and ST. The two DropDim rows with label smoothing are compared with label smoothing.
recipes: [must_c/asr1, must_c/mt1, must_c/st1]
scored_on: tst-COMMON
methods:
  - base
  - dropout
  - dropattention
  - drophead
  - ls
  - dropdim_random
  - {method: dropdim_random_ls, baseline: ls}
  - dropdim_span
  - {method: dropdim_span_ls, baseline: ls}
seeds: 3
paper:
  must_c/asr1:
    base: "19.1"
    dropout: "18.7"
    dropattention: "18.3"
    drophead: "18.1"
    ls: "16.8"
    dropdim_random: "17.8"
    dropdim_random_ls: "15.3"
    dropdim_span: "17.7"
    dropdim_span_ls: "15.1"
  must_c/mt1:
    base: "26.90"
    dropout: "27.10"
    dropattention: "27.38"
    drophead: "27.51"
    ls: "27.88"
    dropdim_random: "27.22"
    dropdim_random_ls: "28.32"
    dropdim_span: "27.42"
    dropdim_span_ls: "28.38"
  must_c/st1:
    base: "21.13"
    dropout: "21.54"
    dropattention: "21.34"
    drophead: "21.57"
    ls: "21.31"
    dropdim_random: "21.85"
    dropdim_random_ls: "22.59"
    dropdim_span: "21.97"
    dropdim_span_ls: "22.99"
