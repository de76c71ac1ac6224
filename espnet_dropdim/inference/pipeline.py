"""From audio files or raw text to readable output, through a model's own features and text rules."""

import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from espnet_dropdim.data.text import TextForm
from espnet_dropdim.espnet.imports import quick_imports
from espnet_dropdim.experiment.trained import TrainedModel
from espnet_dropdim.support.config import merge, parse_flags
from espnet_dropdim.support.errors import Problems, UserError
from espnet_dropdim.support.files import MAX_LINE_CHARS, read_lines

if TYPE_CHECKING:
    from torch import Tensor

LONG_SECONDS, INPUTS_AT_ONCE = 60, 1024


def _check_audio(paths: Sequence[Path], warn: bool = True) -> None:
    from espnet_dropdim.data.audio import check_clip

    problems = Problems()
    for path in paths:
        with problems.collecting():
            if (seconds := check_clip(path)) > LONG_SECONDS and warn:
                print(
                    f"warning: {path} lasts {seconds:.0f} s, and the model has only learnt sentences", file=sys.stderr
                )
    problems.raise_any()


def _text_forms(
    folder: str | Path, trained: TrainedModel, src_lang: str | None, tgt_lang: str | None
) -> tuple[TextForm | None, TextForm | None]:
    """Of the input and of the output. None for speech, and for the text of a model that is not from our recipes."""
    preparation = trained.preparation
    if not preparation.from_recipe:
        return None, None

    def form(lang: str | None, case: str) -> TextForm:
        if not lang:
            raise UserError(f"{folder} does not record its languages; give --src_lang and --tgt_lang")
        return TextForm(lang.lower(), case, preparation.text_rules)

    source = src_lang or preparation.src_lang, preparation.src_case
    target = tgt_lang or preparation.tgt_lang, preparation.tgt_case
    return None if trained.task.speech else form(*source), form(*(target if trained.task.translates else source))


class Pipeline:
    """`Pipeline("exp/st_base_seed1")(["a.wav", "b.flac"])` gives a line for each input. An MT model takes sentences."""

    def __init__(
        self,
        folder: str | Path,
        ngpu: int | None = None,
        src_lang: str | None = None,
        tgt_lang: str | None = None,
        **decoding: Any,
    ) -> None:
        """`decoding` takes the decoding flags, such as beam_size=4. The languages default to the model's."""
        trained = self.trained = TrainedModel.read(Path(folder))
        task = trained.task
        self.input_form, self.output_form = _text_forms(folder, trained, src_lang, tgt_lang)
        if task.speech and trained.config.get("input_size") is not None and not trained.preparation.feats_type:
            raise UserError(
                f"{folder} was trained on features that no recipe of ours made, so they cannot be made from audio; "
                f"decode such features with espnet_dropdim.bin.{task.name}_inference"
            )

        with quick_imports():
            import torch
            from espnet2.text.build_tokenizer import build_tokenizer

            from espnet_dropdim.espnet.decoding_flags import parse_inference_args
            from espnet_dropdim.inference.model import Model
            from espnet_dropdim.inference.search.searcher import Searcher
            from espnet_dropdim.support.devices import choose_device, gpu_problem

        files = {"output_dir": "", "data_path_and_name_and_type": [], f"{task.name}_model_file": str(trained.weights)}
        self.args = args = parse_inference_args(task.name, [], merge(trained.inference, decoding) | files)
        device = choose_device(int(gpu_problem() is None) if ngpu is None else ngpu)
        with torch.random.fork_rng(devices=[]):  # building a model draws its first weights
            self.model = Model.load(task, trained.config_file, trained.weights, device, args.dtype, args.precision)
            self.searcher = Searcher(self.model, args)
        self.tokenizer = build_tokenizer(self.model.args.token_type, self.model.args.bpemodel)
        self.preprocess = self.model.build_preprocessor()

    def _speech(self, path: Path) -> Any:
        from espnet_dropdim.data import SAMPLE_RATE
        from espnet_dropdim.data.audio import read_clip
        from espnet_dropdim.data.frontend import compute_features

        named = str(self.trained.config.get("frontend_conf", {}).get("fs", SAMPLE_RATE))  # such as 16k
        rate = round(float(named.lower().replace("k", "e3")))
        kind = self.trained.preparation.feats_type
        samples = read_clip(path, SAMPLE_RATE if kind else rate)
        return compute_features(samples, kind) if kind else samples

    def _load(self, item: Any) -> "Tensor":
        import torch

        task = self.trained.task
        value = self._speech(Path(item)) if task.speech else item
        if self.preprocess:
            value = self.preprocess("input", {task.input_name: value})[task.input_name]
        return torch.tensor(value, dtype=getattr(torch, self.args.dtype) if task.speech else torch.long)

    def _source(self, line: str) -> str:
        if len(line) > MAX_LINE_CHARS:
            raise UserError(f"a line has {len(line):,} characters; the limit is {MAX_LINE_CHARS:,}")
        return self.input_form.prepare(line) if self.input_form else " ".join(line.split())

    def _readable(self, tokens: list[int]) -> str:
        kept = [self.model.args.token_list[token] for token in tokens if token not in (0, self.model.network.eos)]
        text = self.tokenizer.tokens2text(kept)
        return self.output_form.readable(text) if self.output_form else text

    def __call__(self, inputs: Sequence[str | Path]) -> list[str]:
        """A sentence without words gives an empty line."""
        if isinstance(inputs, str | Path):
            raise UserError("give a list of inputs, even for one")
        if self.trained.task.speech:
            _check_audio([Path(item) for item in inputs])
        items = [str(item) if self.trained.task.speech else self._source(str(item)) for item in inputs]
        found = self.searcher.search_all(list(dict.fromkeys(filter(None, items))), self._load)
        if failed := [item for item, nbest in found.items() if not nbest]:
            raise UserError(f"there is no hypothesis for {failed[0]!r}: the model may hold NaN")
        if capped := sum(nbest[0].capped for nbest in found.values()):
            print(f"warning: {capped} outputs reached the length cap and may be cut short", file=sys.stderr)
        return [self._readable(found[item][0].tokens) if item else "" for item in items]


def infer_files(
    folder: Path, files: Sequence[Path], flags: str, ngpu: int | None, src_lang: str | None, tgt_lang: str | None
) -> Iterator[str]:
    """A line for each audio file, or for each line of the text files. The inputs are checked before the model loads."""
    inputs: list[Any] = list(files)
    if TrainedModel.read(folder).task.speech:
        _check_audio(files, warn=False)
    else:
        inputs = [line for path in files for line in read_lines(Path("/dev/stdin") if str(path) == "-" else path)]
    from espnet_dropdim.support.devices import tune_process_for_cpu

    tune_process_for_cpu()
    pipeline = Pipeline(folder, ngpu, src_lang, tgt_lang, **parse_flags(flags, "--inference_args"))
    for start in range(0, len(inputs), INPUTS_AT_ONCE):
        yield from pipeline(inputs[start : start + INPUTS_AT_ONCE])
