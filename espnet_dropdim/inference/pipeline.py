"""From audio files or raw text to readable output, through a model's own features and text rules."""

import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from espnet_dropdim.data import SAMPLE_RATE
from espnet_dropdim.data.corpora.records import Utterance
from espnet_dropdim.data.text import TextForm
from espnet_dropdim.espnet.imports import quick_imports
from espnet_dropdim.experiment.trained import TrainedModel
from espnet_dropdim.inference.inputs import read_audio_files, warn_of_long_audio
from espnet_dropdim.scoring.pairs import without_end_symbol
from espnet_dropdim.support.config import merge
from espnet_dropdim.support.errors import UserError
from espnet_dropdim.support.files import MAX_LINE_CHARS

if TYPE_CHECKING:
    from numpy import ndarray
    from torch import Tensor


@dataclass(frozen=True)
class Hypotheses:
    """The best one for each input, in the inputs' order."""

    written: list[str]  # in the model's form of text
    readable: list[str]
    capped: int  # how many reached the length cap


def read_model(folder: Path, src_lang: str | None = None, tgt_lang: str | None = None) -> TrainedModel:
    """A model whose inputs we know how to make. The languages default to its own."""
    trained = TrainedModel.read(folder).with_languages(src_lang, tgt_lang)
    task, preparation = trained.task, trained.preparation
    if task.speech and trained.config.get("input_size") is not None and not preparation.feats_type:
        raise UserError(
            f"{folder} was trained on features that no recipe of ours made, so they cannot be made from audio; "
            f"decode such features with espnet_dropdim.bin.{task.name}_inference"
        )
    if preparation.from_recipe and not (trained.output_lang and (task.speech or preparation.src_lang)):
        raise UserError(f"{folder} does not record its languages; give --src_lang and --tgt_lang")
    return trained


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
        trained = self.trained = read_model(Path(folder), src_lang, tgt_lang)
        task, preparation = trained.task, trained.preparation
        self.input_form = TextForm(preparation.src_lang or "", preparation.src_case, preparation.text_rules)
        self.output_form = TextForm(trained.output_lang or "", trained.output_case, preparation.text_rules)

        with quick_imports():
            import torch

            from espnet_dropdim.espnet.decoding_flags import parse_inference_args
            from espnet_dropdim.inference.decode import speller
            from espnet_dropdim.inference.model import Model
            from espnet_dropdim.inference.search.searcher import Searcher
            from espnet_dropdim.support.devices import choose_device, gpu_problem

        self.settings = merge(trained.inference, decoding)
        files = {"output_dir": "", "data_path_and_name_and_type": [], f"{task.name}_model_file": str(trained.weights)}
        self.args = args = parse_inference_args(task.name, [], self.settings | files)
        device = choose_device(int(gpu_problem() is None) if ngpu is None else ngpu)
        with torch.random.fork_rng(devices=[]):  # building a model draws its first weights
            self.model = Model.load(task, trained.config_file, trained.weights, device, args.dtype, args.precision)
            self.searcher = Searcher(self.model, args)
        self.spell = speller(self.model, args)
        self.preprocess = self.model.build_preprocessor()

    def _as_tensor(self, value: "str | ndarray") -> "Tensor":
        import torch

        task = self.trained.task
        prepared: object = value
        if self.preprocess:
            prepared = self.preprocess("input", {task.input_name: value})[task.input_name]
        return torch.tensor(prepared, dtype=getattr(torch, self.args.dtype) if task.speech else torch.long)

    def _search(self, names: Sequence[str], order: Sequence[int], load: Callable[[int], "str | ndarray"]) -> Hypotheses:
        """Decodes the inputs at the places in `order`. Any other gets an empty line. `names` are for messages."""
        from typeguard import suppress_type_checks

        with suppress_type_checks():
            found = self.searcher.search_all(order, lambda place: self._as_tensor(load(place)))
        written, capped = [""] * len(names), 0
        for place, nbest in found.items():
            if not nbest:
                raise UserError(f"there is no hypothesis for {names[place]!r}: the model may hold NaN")
            best = self.spell(nbest[0])
            written[place] = without_end_symbol(" ".join(best.tokens) if best.text is None else best.text).strip()
            capped += best.hypothesis.capped
        if capped:
            print(f"warning: {capped} outputs reached the length cap and may be cut short", file=sys.stderr)
        return Hypotheses(written, [self.output_form.readable(line) for line in written], capped)

    def _speech_inputs(
        self, utterances: Sequence[Utterance], by_file: dict[Path, list[int]]
    ) -> "Iterator[tuple[int, ndarray]]":
        """Each utterance's place and its features, or its samples for a model with a front end of its own."""
        from espnet_dropdim.data.audio import Clip, read_clips
        from espnet_dropdim.data.frontend import compute_features

        kind = self.trained.preparation.feats_type
        own_rate = str(self.trained.config.get("frontend_conf", {}).get("fs", SAMPLE_RATE))  # such as 16k
        rate = SAMPLE_RATE if kind else round(float(own_rate.lower().replace("k", "e3")))
        for path, places in by_file.items():
            clips = []
            for place in places:
                own = utterances[place]
                start, end = round(own.start, 6), round(own.end or 0, 6)  # as in a data folder's `segments`
                clips.append(Clip(own.id, start, end, channel=own.channel))
            for place, (key, samples) in zip(places, read_clips(path, clips, rate), strict=True):
                yield place, compute_features(samples, kind, seed=key) if kind else samples

    def decode_speech(self, utterances: Sequence[Utterance]) -> Hypotheses:
        """Of checked utterances. Each audio file is decoded once, and only a few batches are held at a time."""
        warn_of_long_audio(utterances)
        by_file: dict[Path, list[int]] = {}
        for place, utterance in enumerate(utterances):
            assert utterance.audio is not None
            by_file.setdefault(utterance.audio, []).append(place)
        for places in by_file.values():
            places.sort(key=lambda place: utterances[place].start)
        inputs, ready = self._speech_inputs(utterances, by_file), {}

        def load(place: int) -> "ndarray":
            while place not in ready:
                arrived, value = next(inputs)
                ready[arrived] = value
            return ready.pop(place)

        order = [place for places in by_file.values() for place in places]
        return self._search([utterance.origin for utterance in utterances], order, load)

    def decode_text(self, lines: Sequence[str], blank_too: bool = False) -> Hypotheses:
        """A blank line gives an empty one, unless `blank_too` has it decoded like any other."""
        if (longest := max(map(len, lines), default=0)) > MAX_LINE_CHARS:
            raise UserError(f"a line has {longest:,} characters; the limit is {MAX_LINE_CHARS:,}")
        order = [place for place, line in enumerate(lines) if blank_too or line.strip()]
        return self._search(lines, order, lambda place: self._source(lines[place]))

    def _source(self, line: str) -> str:
        return self.input_form.prepare(line) if self.trained.preparation.from_recipe else " ".join(line.split())

    def decode(self, utterances: Sequence[Utterance]) -> Hypotheses:
        if self.trained.task.speech:
            return self.decode_speech(utterances)
        return self.decode_text([utterance.transcript or "" for utterance in utterances])

    def __call__(self, inputs: Sequence[str | Path]) -> list[str]:
        """A sentence without words gives an empty line."""
        if isinstance(inputs, str | Path):
            raise UserError("give a list of inputs, even for one")
        if self.trained.task.speech:
            return self.decode_speech(read_audio_files([Path(item) for item in inputs])).readable
        lines = [str(item) for item in inputs]
        with_words = [line if len(line) > MAX_LINE_CHARS or self._source(line) else "" for line in lines]
        return self.decode_text(with_words).readable
