title: DropDim in the encoder, the decoder or both (Table III)
description: DropDim(span) with label smoothing, against label smoothing alone.
recipes: [must_c/asr1, must_c/mt1, must_c/st1]
scored_on: tst-COMMON
methods: [ls, dropdim_span_ls@encoder, dropdim_span_ls@decoder, dropdim_span_ls]
seeds: 3
paper:
  must_c/asr1:
    ls: "16.8"
    dropdim_span_ls@encoder: "16.9"
    dropdim_span_ls@decoder: "16.2"
    dropdim_span_ls: "15.1"
  must_c/mt1:
    ls: "27.88"
    dropdim_span_ls@encoder: "27.82"
    dropdim_span_ls@decoder: "27.71"
    dropdim_span_ls: "28.38"
  must_c/st1:
    ls: "21.31"
    dropdim_span_ls@encoder: "22.66"
    dropdim_span_ls@decoder: "22.13"
    dropdim_span_ls: "22.99"
