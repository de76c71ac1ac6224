title: The shipped recipes for Multi30k and AN4
description: One long run of each, with label smoothing and without DropDim.
recipes: [multi30k/mt1, an4/asr1]
methods: [ls]
