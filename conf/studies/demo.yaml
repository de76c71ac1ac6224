title: "The demo: which regulariser helps a model that has too little data?"
description: >
  The demo: tiny models learn from 40 synthetic sentences, at the paper's rates and untuned.
  It shows how a study works, not whether DropDim helps on real data.
recipes: [demo/mt1]
methods: [base, ls, dropout, dropdim_random]
seeds: 3
options:
  train_share: 0.05  # with twice as much, the baseline makes no error
  mt_args: --max_epoch 40 --scheduler_conf warmup_steps=50 --use_matplotlib false
next_steps:
  translate with the first model: echo "The old cat sees two red hats." | {program} infer {model} -
  train speech translation, from audio to a score: "{program} run demo/st1 --workdir {workdir}"
