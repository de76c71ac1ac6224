"""The data and configs of the speed benchmark: the paper's MT and ST models on real length distributions."""

import random
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import kaldiio
import numpy as np
import yaml

from espnet_dropdim.data.subwords import load_bpe, train_bpe
from espnet_dropdim.data.text import all_forms
from espnet_dropdim.recipe.methods import apply_method
from espnet_dropdim.support.config import SHARE, Config, merge, read_yaml
from espnet_dropdim.support.files import read_lines, read_table, write_table
from espnet_dropdim.tasks import TASKS

VOCABULARY = 8000


@dataclass
class Workload:
    task: str
    folder: Path
    tokens: Path  # holds bpe.model and tokens.txt
    train: tuple[Path, Path]  # inputs and targets
    test: tuple[Path, Path]
    lengths: dict[str, int]  # of the training inputs
    tokens_per_position: float  # the references' length over the encoder's

    def triple(self, inputs: Path) -> str:
        return f"{inputs},src_text,text" if self.task == "mt" else f"{inputs},speech,kaldi_ark"

    def batches(self, size: int, count: int) -> list[list[str]]:
        """Batches as ESPnet cuts them from the whole corpus, taken at even steps from the short to the long."""
        keys = sorted(self.lengths, key=self.lengths.get)
        whole = len(keys) // size
        starts = [size * int((number + 0.5) * whole / min(count, whole)) for number in range(min(count, whole))]
        return [keys[start : start + size] for start in starts]

    def config(self, size: int, count: int, method: str | None) -> Config:
        """Ours with this method, or without one ESPnet's own model. Both have label smoothing."""
        config = apply_method(read_yaml(SHARE / f"conf/train/paper_{self.task}.yaml"), method or "ls", TASKS[self.task])
        if method is None:
            config = merge(config, {"encoder": "transformer", "decoder": "transformer"})
            config = merge(config, {"model_conf": {"report_bleu": False}, "use_tensorboard": False, "num_att_plot": 0})
        if self.task == "st":
            config = merge(config, {"input_size": 80, "model_conf": {"report_cer": False, "report_wer": False}})
        batches = self.batches(size, count)
        for split, keys in {"train": [key for batch in batches for key in batch], "valid": batches[0][:2]}.items():
            write_table(self.folder / f"{split}_shape", {key: self.lengths[key] for key in keys})
            config[f"{split}_shape_file"] = [str(self.folder / f"{split}_shape")]
            triples = [self.triple(self.train[0]), f"{self.train[1]},text,text"]
            config[f"{split}_data_path_and_name_and_type"] = [triple.split(",") for triple in triples]
        for side in ("", "src_"):
            config |= {f"{side}token_type": "bpe", f"{side}bpemodel": str(self.tokens / "bpe.model")}
            config |= {f"{side}token_list": str(self.tokens / "tokens.txt")}
        return config | {"batch_type": "sorted", "batch_size": size, "accum_grad": 1, "use_matplotlib": False}

    def test_inputs(self, count: int) -> Path:
        table = read_table(self.test[0])
        keys = sorted(random.Random(0).sample(sorted(table), min(count, len(table))))
        write_table(self.folder / f"test{count}", {key: table[key] for key in keys})
        return self.folder / f"test{count}"


def multi30k(folder: Path, corpus: Path | None, vocabulary: int = VOCABULARY) -> Workload:
    command = [sys.executable, "-m", "espnet_dropdim", "run", "multi30k/mt1", "--stop_stage", "5"]
    command += ["--nbpe", str(vocabulary), "--workdir", str(folder), *(["--corpus", str(corpus)] if corpus else [])]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    train, test = (
        (folder / f"data/{name}.en-de/text.lc.rm.en", folder / f"data/{name}.en-de/text.lc.de")
        for name in ("train", "test_2016_flickr")
    )
    tokens = folder / f"data/token_list/bpe{vocabulary}.en-de"
    bpe = load_bpe(tokens / "bpe.model")
    sources, targets = ({key: len(bpe.encode(text)) for key, text in read_table(path).items()} for path in train)
    ratio = (sum(targets.values()) + len(targets)) / (sum(sources.values()) + len(sources))
    return Workload("mt", folder, tokens, train, test, sources, ratio)


def speech(folder: Path, segments: Path | None, text: Workload) -> Workload:
    """Noise with the durations of a MuST-C segment list and the German lines beside it, or else of that shape."""
    folder.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(0)
    if segments:
        seconds = [entry["duration"] for entry in yaml.safe_load(segments.read_bytes())]
        lines = [forms[2] for forms in all_forms("de", read_lines(segments.with_suffix(".de")))]
    else:
        seconds, words = rng.gamma(1.8, 3.1, 2641), " ".join(read_table(text.train[1]).values()).split()
        counts = [1 + int(3.3 * duration * rng.uniform(0.7, 1.3)) for duration in seconds]
        lines = [" ".join(words[50 * row : 50 * row + count]) for row, count in enumerate(counts)]
    frames = {f"u{row:05d}": int(100 * duration) for row, duration in enumerate(seconds) if 0.2 <= duration <= 30}
    targets = {key: lines[int(key[1:])] for key in frames}
    write_table(folder / "text", targets)
    train_bpe(lines, VOCABULARY, folder)
    with (folder / "feats.ark").open("wb") as ark, (folder / "feats.scp").open("w") as scp:
        for key, count in frames.items():
            kaldiio.save_ark(ark, {key: rng.standard_normal((count, 80), "f")}, scp=scp)
    tokens = sum(len(row) + 1 for row in load_bpe(folder / "bpe.model").encode(list(targets.values())))
    files = folder / "feats.scp", folder / "text"
    return Workload("st", folder, folder, files, files, frames, 4 * tokens / sum(frames.values()))
