title: Do a language model's errors compound? (Figures 2 and 3)
description: The test loss at each step of a window of 10, with the noise at the output.
recipes: [ptb/lm1, wikitext2/lm1]
methods: [standard@output, variational@output, concrete@output, curriculum_linear@output]
sweep:
  lm_conf.cell: [lstm, gru, highway]
seeds: 3
analysis:
  compounding: {window: 10}
