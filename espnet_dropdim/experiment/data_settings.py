"""How a corpus is turned into a model's inputs."""

from dataclasses import asdict, dataclass

from espnet_dropdim.support.config import Config
from espnet_dropdim.support.files import digest

# A folder under dump/ is always named by these. Any other setting counts only where it is not at its default.
_ALWAYS_NAMED = {
    *("src_lang", "tgt_lang", "feats_type", "speed_perturb_factors"),
    *("nbpe", "min_frames", "max_frames", "max_chars"),
}


@dataclass(frozen=True)
class DataSettings:
    """The defaults are the paper's and, where it is silent, those of ESPnet's MuST-C recipe."""

    src_lang: str = "en"
    tgt_lang: str = "de"
    src_case: str = "lc.rm"
    tgt_case: str = "lc"
    feats_type: str = "mfcc"
    speed_perturb_factors: tuple[float, ...] = (1.0,)
    nbpe: int = 8000
    min_frames: int = 10
    max_frames: int = 3000
    max_chars: int = 400
    train_share: float = 1.0

    @property
    def cases(self) -> Config:
        return {"src_case": self.src_case, "tgt_case": self.tgt_case}

    @property
    def has_papers_cases(self) -> bool:
        return self.cases == DataSettings().cases

    @property
    def fingerprint(self) -> str:
        defaults: Config = asdict(DataSettings())
        return digest({k: value for k, value in asdict(self).items() if k in _ALWAYS_NAMED or value != defaults[k]})
