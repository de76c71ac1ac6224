"""A model as one folder that can be moved, and that plain ESPnet loads without this package."""

import copy
import importlib.metadata
import shutil
import tempfile
from dataclasses import asdict
from pathlib import Path

import yaml

from espnet_dropdim.data.text import TextForm
from espnet_dropdim.experiment import formats
from espnet_dropdim.experiment.folder import Experiment
from espnet_dropdim.experiment.trained import TrainedModel, needed_files
from espnet_dropdim.support.config import Config
from espnet_dropdim.support.errors import UserError
from espnet_dropdim.support.files import write_lines
from espnet_dropdim.tasks import OUR_KEYS

# These say where the model was trained and are of no use elsewhere.
PLACES = ("config", "output_dir", "init_param", "init_encoder", "dist_init_method", "dist_master_addr")
WRITTEN = {
    "raw": "as ordinary text in Unicode's composed form",
    "tc": "in Moses' tokens",
    "lc": "in Moses' tokens and lower case",
    "lc.rm": "in Moses' tokens and lower case, with no punctuation but apostrophes",
}
KALDI = {
    "mfcc": "compute-mfcc-feats --num-mel-bins=80 --num-ceps=80 --use-energy=false --dither=0",
    "fbank": "compute-fbank-feats --num-mel-bins=80 --dither=0",
}


def _stock_config(trained: TrainedModel, folder: Path) -> Config:
    """With ESPnet's class names, and with the files that it names copied into the folder."""
    config = {
        key: copy.deepcopy(value)
        for key, value in trained.config.items()
        if key not in PLACES and not key.endswith(("_shape_file", "_data_path_and_name_and_type"))
    }
    for key, value in list(config.items()):
        if isinstance(value, str) and value.startswith("dropdim_") and f"{key}_conf" in config:
            config[key] = value.removeprefix("dropdim_")
            config[f"{key}_conf"] = {k: v for k, v in config[f"{key}_conf"].items() if k not in OUR_KEYS}
    names: dict[str, str] = {}
    for section, key in needed_files(config):
        source = Path(section[key])
        name = f"{key}_{source.name}" if source.name in names.values() else source.name
        section[key] = names.setdefault(str(source), name)
        shutil.copyfile(source, folder / section[key])
    return config


def _stock_inference(inference: Config) -> Config:
    """ESPnet has no margin, and detects the end only at ratio 0, where the cap is that of ratio 1."""
    ours = ("maxlen_margin", "end_detect", "precision", "num_shards", "batch_size")
    stock = {key: value for key, value in inference.items() if key not in ours}
    return stock | ({"maxlenratio": 0.0} if inference.get("end_detect") and stock.get("maxlenratio") == 1 else {})


def _input_notes(trained: TrainedModel) -> tuple[str, list[str]]:
    """ESPnet's name for the input file, and how to make that file."""
    if trained.task.speech and trained.config.get("input_size") is None:
        rate = trained.config.get("frontend_conf", {}).get("fs", "16k")
        return "wav.scp,speech,sound", [f"`wav.scp` has lines of `id path`, for mono audio at the rate {rate}."]
    if feats_type := trained.preparation.feats_type:
        return "feats.scp,speech,kaldi_ark", [
            "The model reads Kaldi's features of 16 kHz, 16-bit mono audio, and normalises them itself:",
            f"```bash\n{KALDI[feats_type]} \\\n    scp:wav.scp ark,scp:$PWD/feats.ark,$PWD/feats.scp\n```",
            "kaldi-native-fbank gives the same with those options. Add dither to audio that holds digital silence.",
        ]
    if trained.task.speech:
        return "feats.scp,speech,kaldi_ark", ["The model reads features made as those that it was trained on."]
    if not trained.preparation.from_recipe:
        return "text,src_text,text", ["`text` has lines of `id sentence`, prepared as the training text was."]
    preparation = trained.preparation
    form = TextForm(preparation.src_lang or "LANG", preparation.src_case, preparation.text_rules)
    return "text,src_text,text", [
        f"`text` has lines of `id sentence`, {WRITTEN[form.case]}. `prepare` makes a sentence so:",
        f"```python\n{form.as_python()}\n```",
    ]


def _output_note(trained: TrainedModel) -> str:
    where, case = "The hypotheses are in `out/1best_recog/text`", trained.output_case
    if not trained.preparation.from_recipe:
        return f"{where}."
    joining = "" if case == "raw" else "; `sacremoses detokenize` joins the tokens"
    return f"{where}, {WRITTEN[case]}{joining}."


def _readme(trained: TrainedModel) -> list[str]:
    task, (triple, notes) = trained.task.name, _input_notes(trained)
    languages = [trained.preparation.src_lang, trained.preparation.tgt_lang if trained.task.translates else None]
    named = f" ({' to '.join(filter(None, languages))})" if trained.preparation.src_lang else ""
    command = (
        f"python -m espnet2.bin.{task}_inference --config decode.yaml --{task}_train_config config.yaml \\\n"
        f"    --{task}_model_file model.pth --data_path_and_name_and_type /path/to/{triple} --output_dir /path/to/out"
    )
    return [
        f"# An ESPnet {task.upper()} model{named}",
        f"It needs ESPnet {importlib.metadata.version('espnet')} and nothing of espnet_dropdim, since noise is off "
        "outside training. ESPnet finds the files that config.yaml names from the working folder, so run this here:",
        f"```bash\n{command}\n```",
        _output_note(trained),
        "ESPnet's search lacks espnet_dropdim's margin on the length cap, and its end detection beside a cap. So a "
        "hypothesis can differ where it reaches the cap; raise `maxlenratio` in decode.yaml if outputs are cut short.",
        "## The input",
        *notes,
        "With espnet_dropdim installed, `espnet-dropdim infer THIS_FOLDER FILE` does all of this.",
    ]


def write_export(source: Path, inference: Config | None, folder: Path) -> None:
    """Fill the empty `folder`. Without `inference`, the settings are the experiment's own."""
    import torch

    from espnet_dropdim.experiment.weights import belongs_to_a_noise, load_tensors

    trained = TrainedModel.read(source)
    inference = {k: v for k, v in (inference or trained.inference).items() if not k.startswith("lm_")}
    weights = {name: value for name, value in load_tensors(trained.weights).items() if not belongs_to_a_noise(name)}
    with (folder / "model.pth").open("wb") as file:
        torch.save(weights, file)
    for name, settings in (("config", _stock_config(trained, folder)), ("decode", _stock_inference(inference))):
        (folder / f"{name}.yaml").write_text(yaml.safe_dump(settings, sort_keys=False), encoding="utf-8")
    record = {"task": trained.task.name, **asdict(trained.preparation), "inference": inference}
    formats.EXPORT.write(Experiment(folder).export_file, record)
    write_lines(folder / "README.md", ["\n\n".join(_readme(trained))])


def export(source: Path, folder: Path) -> None:
    if folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise UserError(f"{folder} exists and is left alone; name a new or an empty folder")
    TrainedModel.read(source)
    folder = folder.resolve()
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".export", dir=folder.parent) as scratch:
        (partial := Path(scratch, "model")).mkdir()
        write_export(source, None, partial)
        partial.rename(folder)
