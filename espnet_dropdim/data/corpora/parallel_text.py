"""Text files with one sentence on each line."""

from collections.abc import Sequence
from pathlib import Path

from espnet_dropdim.data.corpora.records import Source, Utterance


def read_parallel_text(name: str, paths: Sequence[Path], source: Source) -> list[Utterance]:
    """`paths` are the source file and any target file. An id is the set's name and the line number."""
    pairs = zip(*source.aligned(paths), strict=True)
    return [Utterance(f"{name}_{number:08d}", f"{paths[0]}:{number}", *pair) for number, pair in enumerate(pairs, 1)]
