"""The disk that a study's jobs have yet to fill. It needs no ESPnet, so every start of a study can ask."""

import shutil
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from espnet_dropdim.data import DIMENSIONS
from espnet_dropdim.experiment.identity import training_defaults
from espnet_dropdim.launch.jobs import Job
from espnet_dropdim.recipe.layout import Layout
from espnet_dropdim.recipe.run import Run
from espnet_dropdim.study.sizes import FRAMES_PER_SECOND, published_sizes, segment_seconds
from espnet_dropdim.support.errors import UserError
from espnet_dropdim.support.files import read_lines

FLOAT_BYTES = 4
USUAL_VOCABULARY = 8000  # the most that is assumed, until stage 5 has made the real one


def count_parameters(run: Run, vocabulary: int) -> int:
    """Of the weight matrices, for a Transformer or a recurrent language model. Other encoders have more."""
    config = run.config
    if run.task.streams:
        lm = config.get("lm_conf", {})
        width, hidden = int(lm.get("embed_dim", 300)), int(lm.get("hidden_size", 300))
        return vocabulary * (width + hidden) + int(lm.get("num_layers", 2)) * 8 * hidden**2
    encoder, decoder, model = (config.get(f"{part}_conf") or {} for part in ("encoder", "decoder", "model"))
    width = int(encoder.get("output_size", 256))
    count = 0
    for side, attentions in ((encoder, 1), (decoder, 2)):
        kernel = int(side.get("positionwise_conv_kernel_size", 1))
        matrices = {"conv1d": 2 * kernel, "conv1d-linear": kernel + 1}.get(side.get("positionwise_layer_type", ""), 2)
        feed_forward = matrices * width * int(side.get("linear_units", 2048))
        count += int(side.get("num_blocks", 6)) * (4 * attentions * width**2 + feed_forward)
    if run.task.speech:  # two 3 x 3 convolutions, and the projection of their quarter of the features
        count += (9 + DIMENSIONS // 4 - 1) * width**2
    tables = 2 + (not run.task.speech) + run.task.trains_ctc(config)
    tables -= sum(bool(value) for key, value in model.items() if key.startswith("share_"))
    return count + tables * vocabulary * width


def _bytes_in(paths: Iterable[Path]) -> int:
    """A running job may delete one of them."""
    total = 0
    for path in paths:
        try:
            total += path.lstat().st_size
        except FileNotFoundError:
            continue
    return total


def _weight_bytes(run: Run) -> int:
    """The best epochs, the last, their average, and checkpoint.pth with Adam's two moments."""
    tokens = Layout(run).tokens / "tokens.txt"
    vocabulary = len(read_lines(tokens)) if tokens.exists() else min(run.data.nbpe, USUAL_VOCABULARY)
    settings = training_defaults(run.task) | run.identity.settings
    nbest = settings["keep_nbest_models"]
    epochs = min(run.max_epoch, 1 + (max(nbest) if isinstance(nbest, list) else nbest))
    copies = epochs + 1 + (3 if "adam" in settings["optim"] else 1)
    needed = copies * FLOAT_BYTES * count_parameters(run, vocabulary)
    return max(0, needed - _bytes_in(run.experiment.folder.glob("*.pth")))


def _feature_bytes(run: Run, absent_too: bool) -> dict[Path, float]:
    """By folder. Nothing is known of a corpus that stage 1 has not read, unless it is a published one."""
    layout, data = Layout(run), run.data
    seconds: dict[Path, float] = {}
    if sizes := published_sizes(run, absent_too):
        speeds = sum(1 / factor for factor in data.speed_perturb_factors)
        name = f"{layout.suffix} {data.train_share} {speeds}"
        seconds[layout.features(name)] = sizes.seconds * sizes.train * data.train_share * speeds
        seconds[layout.features(layout.suffix)] = sizes.seconds * (sizes.valid + sizes.test)
    elif layout.read_record():
        for name in [layout.training_set, *layout.decoded_sets]:
            if (layout.data(name) / "segments").exists() and not layout.features(name).exists():
                seconds[layout.features(name)] = sum(segment_seconds(layout.data(name)).values())
    return {folder: time * FRAMES_PER_SECOND * DIMENSIONS * FLOAT_BYTES for folder, time in seconds.items()}


@dataclass(frozen=True)
class Disk:
    """In bytes."""

    features: float
    weights: float
    free: float
    where: Path

    def __str__(self) -> str:
        return (
            f"{self.features / 1e9:.2f} GB for features and {self.weights / 1e9:.2f} GB for checkpoints; "
            f"{self.free / 1e9:.2f} GB are free in {self.where}"
        )

    def refuse_if_short(self) -> None:
        if self.features + self.weights > self.free:
            raise UserError(
                f"this study will not fit on the disk: it still needs {self}. "
                "Make room, choose another --workdir, or run fewer --seeds or --recipes"
            )


def disk_for(jobs: Sequence[Job], workdir: Path, absent_too: bool = False) -> Disk:
    """`jobs` are those that remain. With `absent_too`, a published corpus counts even where it is not here."""
    features: dict[Path, float] = {}
    for job in jobs:
        if not job.uses_model and job.run.task.speech:
            features |= _feature_bytes(job.run, absent_too)
    weights = sum(_weight_bytes(job.run) for job in jobs if job.trains)
    where = next(folder for folder in (workdir.absolute(), *workdir.absolute().parents) if folder.exists())
    return Disk(sum(features.values()), weights, shutil.disk_usage(where).free, where)
