"""A study's `analysis` entries, one module each."""

from espnet_dropdim.study.analyses.attention import Attention
from espnet_dropdim.study.analyses.base import Analysis
from espnet_dropdim.study.analyses.compounding import Compounding
from espnet_dropdim.study.analyses.curves import Curves
from espnet_dropdim.study.analyses.noise import NoiseAtTestTime

ANALYSES: dict[str, type[Analysis]] = {kind.name: kind for kind in (Curves, Attention, NoiseAtTestTime, Compounding)}
