"""Stage 14: the model as one folder that plain ESPnet loads."""

from collections.abc import Iterator
from functools import partial

from espnet_dropdim.inference.export import write_export
from espnet_dropdim.recipe.layout import Layout
from espnet_dropdim.recipe.steps import Step
from espnet_dropdim.support.files import digest_files


def pack(layout: Layout) -> Iterator[Step]:
    run = layout.run
    if run.task.streams:  # plain ESPnet has no such model
        return
    build = partial(write_export, run.model_file, run.inference)
    yield Step(run.exp / "export", (run.inference, digest_files([run.model_file])), build)
