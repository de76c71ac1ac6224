"""Reading a reference and a hypothesis file side by side."""

from pathlib import Path

from espnet_dropdim.support.errors import Problems, UserError
from espnet_dropdim.support.files import MAX_LINE_CHARS, read_lines, read_table


def read_aligned(reference: Path, hypothesis: Path) -> tuple[list[str], list[str]]:
    references, hypotheses = (read_lines(path, max_chars=10 * MAX_LINE_CHARS) for path in (reference, hypothesis))
    shared = min(len(references), len(hypotheses))
    if any(line.strip() for line in references[shared:] + hypotheses[shared:]):  # blank lines at the end may differ
        raise UserError(f"{reference} has {len(references)} lines, but {hypothesis} has {len(hypotheses)}")
    return references[:shared], hypotheses[:shared]


def read_keyed(reference: Path, hypothesis: Path) -> tuple[list[str], list[str]]:
    """From Kaldi `id text` files, in the references' order. Both must hold the same ids."""
    references, hypotheses = read_table(reference), read_table(hypothesis)
    problems = Problems()
    for path, table, other, others in (
        (hypothesis, hypotheses, reference, references),
        (reference, references, hypothesis, hypotheses),
    ):
        if missing := [key for key in others if key not in table]:
            problems.add(path, f"lacks {len(missing)} of the ids in {other}: {', '.join(missing[:5])}")
    problems.raise_any()
    return list(references.values()), [hypotheses[key] for key in references]
