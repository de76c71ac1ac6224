"""Stage 3: the features of the training set and of every set that is decoded."""

import importlib.metadata
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from espnet_dropdim.recipe.layout import Layout
from espnet_dropdim.recipe.stages import misread
from espnet_dropdim.recipe.steps import Step, is_whole
from espnet_dropdim.support.files import digest_files, write_lines

_AUDIO_TABLES = ("wav.scp", "reco2stat", "segments", "utt2speed", "utt2channel")


def features(layout: Layout) -> Iterator[Step]:
    kind = layout.run.data.feats_type
    keys = {}
    for name in [layout.training_set, *layout.decoded_sets]:
        tables = [layout.data(name) / table for table in _AUDIO_TABLES]
        keys[name] = (kind, digest_files(path for path in tables if path.exists()))
    unchecked = [layout.data(name) for name, key in keys.items() if not is_whole(layout.features(name), key)]

    def build(name: str, folder: Path) -> None:
        from espnet_dropdim.data.features import check_disk_space, write_features

        if unchecked:  # for all the sets at once, before the first is written
            check_disk_space(unchecked, folder)
            unchecked.clear()
        final_folder = Path(layout.relative(layout.features(name)))
        write_features(layout.data(name), kind, folder, final_folder, layout.run.machine.nj)
        write_lines(folder / misread.DECODER_FILE, [f"PyAV {importlib.metadata.version('av')}"])

    def still_valid(name: str, skipped: bool) -> bool:
        return skipped or misread.has_experiments(layout) or not misread.in_features(layout, name)

    for name, key in keys.items():
        yield Step(layout.features(name), key, partial(build, name), partial(still_valid, name))
