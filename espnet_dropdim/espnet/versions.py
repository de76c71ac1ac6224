"""The differences between ESPnet 202611 and 202511. Nothing else asks which one is installed."""

import contextlib
import datetime
import importlib
import importlib.metadata
import io
import sys
import types
import warnings
from typing import Any

_OLD = int(importlib.metadata.version("espnet")[:6]) <= 202511


def _import_on_first_use(name: str) -> None:
    def load(attribute: str) -> Any:
        if attribute.startswith("__"):
            raise AttributeError(attribute)
        if sys.modules.get(name) is placeholder:
            del sys.modules[name]
        return getattr(importlib.import_module(name), attribute)

    placeholder = types.ModuleType(name)
    vars(placeholder)["__getattr__"] = load
    sys.modules.setdefault(name, placeholder)


if _OLD:
    _import_on_first_use("g2p_en")  # importing it calls nltk.download, and only phoneme tokens need it
    warnings.filterwarnings("ignore", "`torch.cuda.amp.autocast", FutureWarning, "espnet2")  # users cannot act on it


def _nets(module: str) -> types.ModuleType:
    unwanted = io.StringIO()  # ESPnet prints a note on flash-attn, which we do not use
    with contextlib.redirect_stdout(unwanted), contextlib.redirect_stderr(unwanted):
        return importlib.import_module(f"{'espnet.nets' if _OLD else 'espnet2.legacy.nets'}.{module}")


_nets("pytorch_backend.transformer.attention")
BatchBeamSearch = _nets("batch_beam_search").BatchBeamSearch
CTCPrefixScorer = _nets("scorers.ctc").CTCPrefixScorer
LabelSmoothingLoss = _nets("pytorch_backend.transformer.label_smoothing_loss").LabelSmoothingLoss
LengthBonus = _nets("scorers.length_bonus").LengthBonus
BatchScorerInterface = _nets("scorer_interface").BatchScorerInterface
BeamSearch = _nets("beam_search").BeamSearch
nets_utils = _nets("pytorch_backend.nets_utils")
CONVOLUTIONS_MASK_PADDING = not _OLD  # in the Conformer and the E-Branchformer
check_short_utt = _nets("pytorch_backend.transformer.subsampling").check_short_utt


def reporter_state(reporter: Any) -> dict[str, Any]:
    """A reporter's state in plain numbers. 202511's own can only be loaded by running a pickle."""

    def plain(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: plain(item) for key, item in value.items()}
        if isinstance(value, datetime.timedelta):
            return value.total_seconds()
        return value if isinstance(value, int) else float(value)

    return {"epoch": reporter.get_epoch(), "stats": plain(reporter.stats)}
