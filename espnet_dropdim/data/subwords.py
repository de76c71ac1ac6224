"""The BPE model that source and target share, and ESPnet's token list for it."""

import io
import re
from collections.abc import Sequence
from pathlib import Path

import sentencepiece

from espnet_dropdim.support.errors import UserError
from espnet_dropdim.support.files import write_lines


def train_bpe(lines: Sequence[str], size: int, folder: Path) -> int:
    """Write bpe.model and tokens.txt, and return the number of tokens: `size`, or fewer from little text."""
    model = io.BytesIO()
    try:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(lines),
            model_writer=model,
            model_type="bpe",
            vocab_size=size,
            hard_vocab_limit=False,
            normalization_rule_name="identity",  # the default, NFKC, would change the text
            character_coverage=1.0,
            max_sentence_length=2**20,
            num_threads=1,
            minloglevel=2,
        )
    except RuntimeError as error:
        needed = re.search(r"required_chars\. \d+ vs (\d+)", str(error))
        cause = f"its characters alone need --nbpe {needed[1]} or more" if needed else str(error)
        raise UserError(f"no vocabulary of {size} subwords can be made from the training text: {cause}") from None
    (folder / "bpe.model").write_bytes(model.getvalue())
    bpe = load_bpe(folder / "bpe.model")
    pieces = [bpe.id_to_piece(i) for i in range(len(bpe)) if not (bpe.is_control(i) or bpe.is_unknown(i))]
    write_lines(folder / "tokens.txt", ["<blank>", "<unk>", *pieces, "<sos/eos>"])
    return len(pieces) + 3


def load_bpe(path: Path) -> sentencepiece.SentencePieceProcessor:
    return sentencepiece.SentencePieceProcessor(model_proto=path.read_bytes())
