"""The BPE model that source and target share, and ESPnet's token list for it."""

import io
from collections.abc import Sequence
from pathlib import Path

import sentencepiece

from espnet_dropdim.support.errors import UserError
from espnet_dropdim.support.files import write_lines

# SentencePiece learns nothing from text that spells one of its own symbols, as the tags <unk> and <s> would.
# No text holds a control character.
_OWN_SYMBOLS = {"unk_piece": "\x01unk", "bos_piece": "\x01bos", "eos_piece": "\x01eos", "pad_piece": "\x01pad"}


def count_characters(lines: Sequence[str]) -> int:
    """The least size of a vocabulary for this text: its characters, the word boundary and three symbols."""
    characters = {" "}
    for line in lines:
        characters.update(line)
    return len(characters) + 3


def train_bpe(lines: Sequence[str], size: int, folder: Path) -> int:
    """Write bpe.model and tokens.txt, and return the number of tokens: `size`, or fewer from little text."""
    refusal = f"no vocabulary of {size} subwords can be made from the training text"
    if size < (least := count_characters(lines)):
        raise UserError(f"{refusal}: its characters alone need --nbpe {least} or more")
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
            **_OWN_SYMBOLS,
        )
    except RuntimeError as error:
        raise UserError(f"{refusal}: {error}") from None
    (folder / "bpe.model").write_bytes(model.getvalue())
    bpe = load_bpe(folder / "bpe.model")
    pieces = [bpe.id_to_piece(i) for i in range(len(bpe)) if not (bpe.is_control(i) or bpe.is_unknown(i))]
    write_lines(folder / "tokens.txt", ["<blank>", "<unk>", *pieces, "<sos/eos>"])
    return len(pieces) + 3


def load_bpe(path: Path) -> sentencepiece.SentencePieceProcessor:
    return sentencepiece.SentencePieceProcessor(model_proto=path.read_bytes())
