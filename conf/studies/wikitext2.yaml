extends: ptb
title: Two dropout variants on a twentieth of WikiText-2
recipes: [wikitext2/lm1]
options: {train_share: 0.05}
methods: [standard, curriculum_exponential]  # the paper's baseline, and its best for an LSTM
