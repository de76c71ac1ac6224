"""One reader per corpus, all giving the same utterance records."""

from espnet_dropdim.data.corpora.an4 import AN4
from espnet_dropdim.data.corpora.covost2 import COVOST2
from espnet_dropdim.data.corpora.custom import CUSTOM
from espnet_dropdim.data.corpora.demo import DEMO
from espnet_dropdim.data.corpora.libri_trans import LIBRI_TRANS
from espnet_dropdim.data.corpora.mboshi import MBOSHI
from espnet_dropdim.data.corpora.multi30k import MULTI30K
from espnet_dropdim.data.corpora.must_c import MUST_C
from espnet_dropdim.data.corpora.plain_text import TEXT_CORPORA

__all__ = ["CORPORA", "TEXT_CORPORA"]

CORPORA = {
    "an4": AN4,
    "covost2": COVOST2,
    "demo": DEMO,
    "libri_trans": LIBRI_TRANS,
    "mboshi": MBOSHI,
    "multi30k": MULTI30K,
    "must_c": MUST_C,
    "custom": CUSTOM,
}
