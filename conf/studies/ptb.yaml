title: The seven dropout variants on a tenth of the Penn Treebank
description: One seed. Each variant acts at all three sites of a small LSTM, at its default rate.
recipes: [ptb/lm1]
options: {train_share: 0.1, nbpe: 4000, lm_config: conf/train/reduced_lm.yaml}
methods: [standard, gaussian, variational, concrete, curriculum_linear, curriculum_exponential, curriculum_sigmoid]
analysis: [curves]
