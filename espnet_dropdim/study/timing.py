"""Times a run's real trainer and search on a few batches of random data, with the lengths of its own batches."""

import random
import time
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import kaldiio
import numpy as np
from espnet2.samplers.build_batch_sampler import build_batch_sampler

from espnet_dropdim.data import DIMENSIONS
from espnet_dropdim.experiment.folder import Experiment
from espnet_dropdim.experiment.identity import training_defaults
from espnet_dropdim.inference.decode import decode
from espnet_dropdim.recipe.espnet_configs import training_tables
from espnet_dropdim.recipe.layout import Layout
from espnet_dropdim.recipe.model_jobs import job_log
from espnet_dropdim.recipe.run import Run
from espnet_dropdim.recipe.stages.prepare import encoded_frames
from espnet_dropdim.study.sizes import Lengths, Speed, Workload
from espnet_dropdim.support.config import Config
from espnet_dropdim.support.files import working_in, write_lines, write_table
from espnet_dropdim.training.command import train

UPDATES_ON_A_CPU, UPDATES_ON_A_GPU = 10, 60
DECODED_ON_A_CPU, DECODED_ON_A_GPU = 32, 128


def _evenly(count: int, most: int) -> list[int]:
    """Up to `most` places, spread over `count`."""
    taken = min(count, most)
    return [int((place + 0.5) * count / taken) for place in range(taken)]


class _Trial:
    """It writes into the working folder."""

    def __init__(self, run: Run, workload: Workload, gpus: int) -> None:
        self.run, self.task, self.workload, self.gpus = run, run.task, workload, gpus
        self.settings = training_defaults(run.task) | run.identity.settings
        self.words = [f"w{number}" for number in range(max(1, workload.vocabulary - 3))]
        self.experiment = Experiment(Path("exp"))

    def _write_shapes(self, folder: Path, lengths: Lengths) -> list[str]:
        """As stage 10 does."""
        vocabulary = self.workload.vocabulary
        width = DIMENSIONS if self.task.speech else vocabulary
        rows = sorted(enumerate(lengths), key=lambda row: row[1][1])
        write_table(folder / "input_shape", {str(key): f"{pair[0]},{width}" for key, pair in rows})
        write_table(folder / "text_shape", {str(key): f"{pair[1]},{vocabulary}" for key, pair in rows})
        return [str(folder / "input_shape"), str(folder / "text_shape")]

    def _write_data(self, folder: Path, lengths: Lengths) -> None:
        rng = random.Random(0)
        for column, name in enumerate(["src_text", "text"]):
            counts = [max(1, pair[1 if self.task.speech else column]) for pair in lengths]
            write_table(folder / name, {str(k): " ".join(rng.choices(self.words, k=n)) for k, n in enumerate(counts)})
        if self.task.speech:
            noise = np.random.default_rng(0).standard_normal((max(lengths)[0], DIMENSIONS), np.float32)
            features = {str(key): noise[:frames] for key, (frames, _) in enumerate(lengths)}
            kaldiio.save_ark(str(folder / "feats.ark"), features, scp=str(folder / "feats.scp"))

    def _sample(self, lengths: Lengths, batches_wanted: int) -> tuple[Lengths, float]:
        """Whole batches from the shortest to the longest, and how many times as many an epoch has."""
        settings = self.settings
        if self.task.streams:
            tokens = sum(target + 1 for _, target in lengths)
            wanted = batches_wanted * settings["batch_size"] * settings["window"]
            sample = [lengths[place] for place in _evenly(len(lengths), len(lengths) * wanted // tokens + 1)]
            return sample, tokens / sum(target + 1 for _, target in sample)
        sampler = build_batch_sampler(
            type=settings["batch_type"],
            batch_size=settings["batch_size"],
            batch_bins=settings["batch_bins"],
            shape_files=self._write_shapes(Path("all"), lengths),
            fold_lengths=settings["fold_length"],
        )
        batches = list(sampler)
        chosen = [batches[place] for place in _evenly(len(batches), batches_wanted)]
        return [lengths[int(key)] for batch in chosen for key in batch], len(batches) / len(chosen)

    def _training_config(self, samples: dict[str, Lengths]) -> Config:
        write_lines(Path("tokens.txt"), ["<blank>", "<unk>", *self.words, "<sos/eos>"])
        config = dict(self.task.recipe_defaults) | self.run.config
        config |= {"output_dir": str(self.experiment.folder), "ngpu": self.gpus, "max_epoch": 2, "patience": None}
        config |= {"best_model_criterion": [["valid", "loss", "min"]], "use_matplotlib": False}
        config |= {"init_param": [], "num_iters_per_epoch": None, "token_type": "word", "token_list": "tokens.txt"}
        if self.task.translates:
            config |= {"src_token_type": "word", "src_token_list": "tokens.txt"}
        if self.task.speech:
            config |= {"input_size": DIMENSIONS, "normalize": "utterance_mvn", "normalize_conf": {}}
        for split, sample in samples.items():
            self._write_data(Path(split), sample)
            tables = training_tables(Layout(self.run))
            config[f"{split}_data_path_and_name_and_type"] = [[f"{split}/{file}", *rest] for file, *rest in tables]
            if not self.task.streams:
                config[f"{split}_shape_file"] = self._write_shapes(Path(split), sample)
        return config

    def _time_decoding(self) -> float:
        """An untrained model ends anywhere, so its hypotheses are held to the targets' length."""
        workload, ordered = self.workload, sorted(self.workload.decoded)
        sample = [
            ordered[place] for place in _evenly(len(ordered), DECODED_ON_A_GPU if self.gpus else DECODED_ON_A_CPU)
        ]
        self._write_data(Path("test"), sample)
        rules = Layout(self.run).length_rules
        encoded = sum(encoded_frames(length, rules[0]) if rules else length + 1 for length, _ in workload.valid)
        ratio = sum(target for _, target in workload.valid) / encoded
        file, *name_and_type = training_tables(Layout(self.run))[0]
        config = self.run.inference | {"minlenratio": ratio, "maxlenratio": ratio, "maxlen_margin": 2, "penalty": 0.0}
        config |= {"lm_file": None, "lm_train_config": None, "ngpu": min(self.gpus, 1), "output_dir": "decoded"}
        config[f"{self.task.name}_train_config"] = str(self.experiment.config_file)
        config[f"{self.task.name}_model_file"] = str(self.experiment.epoch_file(2))
        config["data_path_and_name_and_type"] = [[f"test/{file}", *name_and_type]]
        write_lines(Path("shortest"), ["0 0"])

        def seconds(key_file: str | None) -> float:
            started = time.monotonic()
            decode(self.task.name, [], config | {"key_file": key_file})
            return time.monotonic() - started

        loading = min(seconds("shortest"), seconds("shortest"))  # the first call also warms up
        searching = max(seconds(None) - loading, 0.0)
        return loading + searching * len(ordered) / len(sample) / max(self.gpus, 1)

    def measure(self) -> Speed:
        """The first of two epochs only warms up."""
        wanted = self.settings["accum_grad"] * (UPDATES_ON_A_GPU if self.gpus else UPDATES_ON_A_CPU)
        train_sample, train_scale = self._sample(self.workload.train, wanted)
        valid_sample, valid_scale = self._sample(self.workload.valid, wanted // 2)
        batches = self.settings["num_iters_per_epoch"]
        if batches and not self.task.streams:  # an epoch of streams is always the whole text
            train_scale = batches / wanted
        train(self.task.name, [], self._training_config({"train": train_sample, "valid": valid_sample}))

        history = self.experiment.history()
        assert history is not None
        training, validation = (history["epochs"][-1][phase]["time"] for phase in ("train", "valid"))
        saving = self.experiment.history_file.stat().st_mtime - self.experiment.epoch_file(2).stat().st_mtime
        epoch = training * train_scale + validation * valid_scale + saving
        if self.task.streams:
            return Speed(epoch, validation * valid_scale * len(self.workload.decoded) / len(self.workload.valid))
        return Speed(epoch, self._time_decoding())


def measure_speeds(runs: Sequence[tuple[Run, Workload]], gpus: int, folder: Path) -> list[Speed]:
    """`folder` keeps the log, and for a while the trials' files."""
    speeds = []
    for run, workload in runs:
        with job_log(folder / "timing.log"), TemporaryDirectory(dir=folder) as scratch, working_in(Path(scratch)):
            speeds.append(_Trial(run, workload, gpus).measure())
    return speeds
