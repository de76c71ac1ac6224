"""Before stage 12 of a cascade: an ASR run's output becomes the MT model's input, as under `evaluate --then`."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from espnet_dropdim.data.text import TextForm
from espnet_dropdim.recipe.layout import Layout
from espnet_dropdim.recipe.stages.score import HYPOTHESES
from espnet_dropdim.recipe.steps import Step
from espnet_dropdim.scoring.pairs import without_end_symbol
from espnet_dropdim.support.files import digest_files, read_table, write_table


def transcripts(layout: Layout) -> Iterator[Step]:
    """No step for a run that is no cascade."""
    if not (asr := layout.run.transcriber):
        return
    written = Layout(asr).output_form
    source = TextForm(layout.run.data.src_lang, layout.run.data.src_case, layout.text_rules)

    def build(decoded: Path, file_name: str, folder: Path) -> None:
        lines = {key: written.readable(without_end_symbol(line)) for key, line in read_table(decoded).items()}
        write_table(folder / file_name, {key: source.prepare(line) for key, line in lines.items()})

    for name in layout.decoded_sets:
        decoded, target = asr.decode_folder / name / HYPOTHESES, layout.model_input(name)
        yield Step(target.parent, digest_files([decoded]), partial(build, decoded, target.name))
