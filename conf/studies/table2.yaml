title: DropDim for ST on other corpora (Table II)
description: Every row has label smoothing.
recipes:
  - libri_trans/st1
  - {recipe: must_c/st1, tgt_lang: fr}
methods: [ls, dropdim_random_ls, dropdim_span_ls]
seeds: 3
paper:
  libri_trans/st1:
    ls: "16.08"
    dropdim_random_ls: "17.12"
    dropdim_span_ls: "17.34"
  must_c/st1 fr:
    ls: "33.15"
    dropdim_random_ls: "34.46"
    dropdim_span_ls: "34.57"
