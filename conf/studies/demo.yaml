title: The demo
description: >
  The demo: tiny models on a synthetic corpus. It shows that every stage works, not whether DropDim helps.
recipes: [demo/asr1, demo/mt1, demo/st1]
methods: [base, dropdim_random]
seeds: 1
