# The rows of the papers' tables, as overlays on a task's config. `all` applies to ASR, MT and ST, and a task's own
# entry on top of it. `noise` goes to each site: the encoder and the decoder, or a language model's three.
# NAME=VALUE replaces the first number in a row, wherever it stands there.

# The DropDim paper's Table I.

base: {}

# The paper's dropout*: ordinary dropout at DropDim's place. It gives no rate, so these are DropDim(random)'s.
dropout:
  asr: {noise: {after_residual: {type: bernoulli, rate: 0.01}}}
  mt: {noise: {after_residual: {type: bernoulli, rate: 0.05}}}
  st: {noise: {after_residual: {type: bernoulli, rate: 0.1}}}

# The paper gives no rates for these two either.
dropattention:
  all: {noise: {in_attention: {type: dropattention, rate: 0.1, mode: column, window: 1}}}

drophead:
  all: {noise: {in_attention: {type: drophead, rate: 0.1}}}

ls:
  all: {model_conf: {lsm_weight: 0.1}}

dropdim_random:
  asr: {noise: {after_residual: {type: dropdim_random, rate: 0.01}}}
  mt: {noise: {after_residual: {type: dropdim_random, rate: 0.05}}}
  st: {noise: {after_residual: {type: dropdim_random, rate: 0.1}}}
  lm: {noise: {type: dropdim_random, rate: 0.2}}  # in neither paper: the other LM rows' rate

dropdim_random_ls:
  combines: [dropdim_random, ls]

dropdim_span:
  asr: {noise: {after_residual: {type: dropdim_span, max_span: 10}}}
  mt: {noise: {after_residual: {type: dropdim_span, max_span: 40}}}
  st: {noise: {after_residual: {type: dropdim_span, max_span: 30}}}
  lm: {noise: {type: dropdim_span, max_span: 120}}  # a fifth of 300 on average

dropdim_span_ls:
  combines: [dropdim_span, ls]

# In neither paper.

# The dropout that every Transformer has, on the embeddings, the feed-forward units and each sub-block's output.
ordinary_dropout:
  all: {noise: {dropout_rate: 0.1, positional_dropout_rate: 0.1}}
  mt: {frontend_conf: {positional_dropout_rate: 0.1}}

# R-Drop (Liang et al. 2021): each batch passes twice, and the two outputs are pulled together with this weight.
rdrop:
  all: {consistency: 1.5}
  mt: {consistency: 3.0}  # chosen on Multi30k's validation set, beside dropout 0.1

# O'Neill and Bollegala's variants.

standard:
  lm: {noise: {type: bernoulli, rate: 0.2}}

gaussian:
  lm: {noise: {type: gaussian, rate: 0.2}}

variational:
  lm: {noise: {type: variational, rate: 0.2}}

concrete:
  lm: {noise: {type: concrete, rate: 0.8}}  # where it starts; the paper's 1 would drop everything

curriculum_linear:
  lm: {noise: {type: variational, rate: 0.3, schedule: linear}}

curriculum_exponential:
  lm: {noise: {type: variational, rate: 0.3, schedule: exponential}}

curriculum_sigmoid:
  lm: {noise: {type: variational, rate: 0.3, schedule: sigmoid}}
