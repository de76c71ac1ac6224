"""The benchmarks' data and configs: the paper's MT and ST models and a Conformer, on real length distributions."""

import random
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import kaldiio
import numpy as np
import soundfile
import yaml

from espnet_dropdim.data.subwords import load_bpe, train_bpe
from espnet_dropdim.data.text import all_forms
from espnet_dropdim.recipe.methods import apply_method
from espnet_dropdim.support.config import SHARE, Config, merge, read_yaml
from espnet_dropdim.support.files import read_lines, read_table, write_table
from espnet_dropdim.tasks import TASKS

VOCABULARY = 8000
SAMPLES_A_FRAME = 160

# The sizes of ESPnet's Conformer recipe for 100 hours of LibriSpeech.
CONFORMER: Config = {
    "frontend_conf": {"n_fft": 512, "win_length": 400, "hop_length": SAMPLES_A_FRAME},
    "specaug": "specaug",
    "specaug_conf": {"freq_mask_width_range": [0, 27], "time_mask_width_ratio_range": [0, 0.05], "num_time_mask": 5},
    "encoder": "conformer",
    "encoder_conf": {
        **{"output_size": 256, "attention_heads": 4, "linear_units": 1024, "num_blocks": 12, "cnn_module_kernel": 31},
        **{"macaron_style": True, "rel_pos_type": "latest", "attention_dropout_rate": 0.1},
    },
    "decoder": "transformer",
    "decoder_conf": {"num_blocks": 6, "self_attention_dropout_rate": 0.1, "src_attention_dropout_rate": 0.1},
    "model_conf": {"ctc_weight": 0.3, "lsm_weight": 0.1, "report_cer": False, "report_wer": False},
    "optim": "adam",
    "optim_conf": {"lr": 0.002, "weight_decay": 1e-6},
    "scheduler": "warmuplr",
    "best_model_criterion": [["valid", "acc", "max"]],
}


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

    def model(self, method: str | None) -> Config:
        """Ours with this method, or without one ESPnet's own model. Both have label smoothing."""
        config = apply_method(read_yaml(SHARE / f"conf/train/paper_{self.task}.yaml"), method or "ls", TASKS[self.task])
        if method is None:
            config = merge(config, {"encoder": "transformer", "decoder": "transformer"})
            config = merge(config, {"model_conf": {"report_bleu": False}})
        if self.task == "st":
            config = merge(config, {"input_size": 80, "model_conf": {"report_cer": False, "report_wer": False}})
        return config

    def vocabulary(self) -> Config:
        files = {"bpemodel": str(self.tokens / "bpe.model"), "token_list": str(self.tokens / "tokens.txt")}
        sides = ["", "src_"] if TASKS[self.task].translates else [""]
        return {f"{side}{key}": value for side in sides for key, value in (files | {"token_type": "bpe"}).items()}

    def config(self, size: int, count: int, method: str | None) -> Config:
        """Trains the model on `count` batches of `size` utterances."""
        config = self.model(method) | self.vocabulary()
        batches = self.batches(size, count)
        for split, keys in {"train": [key for batch in batches for key in batch], "valid": batches[0][:2]}.items():
            write_table(self.folder / f"{split}_shape", {key: self.lengths[key] for key in keys})
            config[f"{split}_shape_file"] = [str(self.folder / f"{split}_shape")]
            triples = [self.triple(self.train[0]), f"{self.train[1]},text,text"]
            config[f"{split}_data_path_and_name_and_type"] = [triple.split(",") for triple in triples]
        config |= {"use_matplotlib": False, "use_tensorboard": False, "num_att_plot": 0}
        return config | {"batch_type": "sorted", "batch_size": size, "accum_grad": 1}

    def test_inputs(self, count: int) -> Path:
        table = read_table(self.test[0])
        keys = sorted(random.Random(0).sample(sorted(table), min(count, len(table))))
        write_table(self.folder / f"test{count}", {key: table[key] for key in keys})
        return self.folder / f"test{count}"


class ConformerWorkload(Workload):
    """A stock ASR recipe on raw audio, which our command trains unchanged."""

    def triple(self, inputs: Path) -> str:
        return f"{inputs},speech,sound"

    def model(self, method: str | None) -> Config:
        return CONFORMER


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


def conformer(folder: Path, features: Workload) -> Workload:
    """The utterances of `features` as audio files of noise. Those of one duration, to 0.1 s, share a file."""
    folder.mkdir(parents=True, exist_ok=True)
    samples = {key: round(frames, -1) * SAMPLES_A_FRAME for key, frames in features.lengths.items()}
    noise = np.random.default_rng(0).uniform(-0.3, 0.3, max(samples.values()))
    for count in set(samples.values()):
        soundfile.write(folder / f"{count}.wav", noise[:count], 16000)
    write_table(folder / "wav.scp", {key: folder / f"{count}.wav" for key, count in samples.items()})
    files = folder / "wav.scp", features.train[1]
    return ConformerWorkload("asr", folder, features.tokens, files, files, samples, features.tokens_per_position)


def by_task(scratch: Path, corpus: Path | None, segments: Path | None, with_speech: bool) -> dict[str, Workload]:
    """MT's workload, and those of ST and ASR, which are made from it."""
    works = {"mt": multi30k(scratch / "mt", corpus)}
    if with_speech:
        works["st"] = speech(scratch / "st", segments, works["mt"])
        works["asr"] = conformer(scratch / "asr", works["st"])
    return works
