"""Reading files of references and of hypotheses side by side."""

from collections.abc import Sequence
from pathlib import Path

from espnet_dropdim.support.errors import Problems, UserError
from espnet_dropdim.support.files import MAX_LINE_CHARS, read_lines, read_table


def without_end_symbol(hypothesis: str) -> str:
    """ESPnet's ASR and ST commands leave it in a hypothesis that reached the length cap. It is no word."""
    return hypothesis.replace("<sos/eos>", "")


def _read_aligned(paths: Sequence[Path]) -> list[list[str]]:
    """Blank lines at the end may differ."""
    texts = [read_lines(path, max_chars=10 * MAX_LINE_CHARS) for path in paths]
    shared = min(map(len, texts))
    if any(line.strip() for lines in texts for line in lines[shared:]):
        path, lines = next(pair for pair in zip(paths, texts, strict=True) if len(pair[1]) != len(texts[0]))
        raise UserError(f"{paths[0]} has {len(texts[0])} lines, but {path} has {len(lines)}")
    return [lines[:shared] for lines in texts]


def _read_keyed(paths: Sequence[Path]) -> list[list[str]]:
    """In the first file's order. All must hold the same ids."""
    tables = [read_table(path) for path in paths]
    problems = Problems()
    for path, table in zip(paths[1:], tables[1:], strict=True):
        if missing := [key for key in tables[0] if key not in table]:
            problems.add(path, f"lacks {len(missing)} of the ids in {paths[0]}: {', '.join(missing[:5])}")
        if extra := [key for key in table if key not in tables[0]]:
            problems.add(paths[0], f"lacks {len(extra)} of the ids in {path}: {', '.join(extra[:5])}")
    problems.raise_any()
    return [[table[key] for key in tables[0]] for table in tables]


def read_side_by_side(
    references: Sequence[Path], hypotheses: Sequence[Path], keyed: bool = False
) -> tuple[list[list[str]], list[list[str]]]:
    """The lines of each file, in one order. The files are line-aligned, or with `keyed` Kaldi's `id text` tables."""
    paths = [*references, *hypotheses]
    texts = _read_keyed(paths) if keyed else _read_aligned(paths)
    outputs = [list(map(without_end_symbol, lines)) for lines in texts[len(references) :]]
    return texts[: len(references)], outputs
