title: "The demo: which regulariser helps a model that has too little data?"
description: >
  The demo: tiny models and 41 synthetic sentences, with untuned rates.
  It shows how a study works, not whether DropDim helps on real data.
recipes: [demo/mt1]
methods:
  - {method: base, label: baseline}
  - {method: ls, label: label smoothing}
  - {method: dropout, label: dropout on sums}  # the paper's dropout*: element-wise, at DropDim's place
  - {method: dropdim_random, label: DropDim(random)}
seeds: 3
options:
  train_share: 0.05  # with twice as much, the baseline makes no error
  mt_args: --max_epoch 150 --scheduler_conf warmup_steps=50 --use_matplotlib false
next_steps:
  try the baseline's model: echo "The old cat sees two red hats." | {program} infer {model} -
  train speech translation, from audio to a score: "{program} run demo/st1 --workdir {workdir}"
