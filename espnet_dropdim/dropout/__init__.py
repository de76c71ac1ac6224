"""Noise kinds and schedules. This package imports torch alone."""

from espnet_dropdim.dropout.attention import AttentionNoise, DropAttention, DropHead
from espnet_dropdim.dropout.base import Noise, PerSampleNoise, set_progress
from espnet_dropdim.dropout.concrete import Concrete, learnt_rates
from espnet_dropdim.dropout.kinds import Bernoulli, DropDimRandom, DropDimSpan, Gaussian, Variational
from espnet_dropdim.dropout.second_pass import SecondPass
from espnet_dropdim.dropout.spec import ATTENTION_KINDS, KINDS, build_noise

__all__ = [
    "ATTENTION_KINDS",
    "KINDS",
    "AttentionNoise",
    "Bernoulli",
    "Concrete",
    "DropAttention",
    "DropDimRandom",
    "DropDimSpan",
    "DropHead",
    "Gaussian",
    "Noise",
    "PerSampleNoise",
    "SecondPass",
    "Variational",
    "build_noise",
    "learnt_rates",
    "set_progress",
]
