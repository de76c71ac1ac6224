# The rows of the DropDim paper's Table I, as overlays on a task's config. `all` applies to every task and
# `asr`, `mt` or `st` on top of it. `noise` goes into both encoder_conf and decoder_conf.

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

dropdim_random_ls:
  combines: [dropdim_random, ls]

dropdim_span:
  asr: {noise: {after_residual: {type: dropdim_span, max_span: 10}}}
  mt: {noise: {after_residual: {type: dropdim_span, max_span: 40}}}
  st: {noise: {after_residual: {type: dropdim_span, max_span: 30}}}

dropdim_span_ls:
  combines: [dropdim_span, ls]
