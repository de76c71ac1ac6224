"""Stage 14: the model as one folder that plain ESPnet loads."""

from collections.abc import Iterator
from functools import partial

from espnet_dropdim.inference.export import write_export
from espnet_dropdim.recipe.layout import Layout
from espnet_dropdim.recipe.length_bonus import decoding_settings
from espnet_dropdim.recipe.steps import Step
from espnet_dropdim.support.files import digest_files


def pack(layout: Layout) -> Iterator[Step]:
    run = layout.run
    weights, settings = run.experiment.weights, decoding_settings(layout)
    build = partial(write_export, weights, settings)
    yield Step(run.experiment.folder / "export", (settings, digest_files([weights])), build)
