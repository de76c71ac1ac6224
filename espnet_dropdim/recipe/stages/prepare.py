"""Stages 2, 4, 5 and 10: from data folders to what training reads. Each stage yields its steps."""

import itertools
from collections import Counter
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from espnet_dropdim.data import DIMENSIONS
from espnet_dropdim.data.datadir import write_perturbed, write_share
from espnet_dropdim.recipe.layout import SPLITS, Layout
from espnet_dropdim.recipe.recipes import read_recipe
from espnet_dropdim.recipe.stages.parent import parents_vocabulary
from espnet_dropdim.recipe.steps import Step
from espnet_dropdim.support.errors import UserError
from espnet_dropdim.support.files import digest_files, read_lines, read_table, write_table
from espnet_dropdim.support.progress import log

# (kernel, stride) over time of ESPnet's input layers.
SUBSAMPLING = {
    "conv1d2": [(3, 1), (3, 2)],
    "conv2d": [(3, 2), (3, 2)],
    "conv2d1": [(3, 1), (3, 1)],
    "conv2d2": [(3, 2), (3, 1)],
    "conv2d6": [(3, 2), (5, 3)],
    "conv2d8": [(3, 2), (3, 2), (3, 2)],
}


def perturb(layout: Layout) -> Iterator[Step]:
    """Takes the share of the training set first, where one is asked for."""

    def content(name: str) -> str:
        return digest_files(path for path in sorted(layout.data(name).glob("[a-z]*")) if path.is_file())

    whole, base, data = layout.sets[0], layout.base_set, layout.run.data
    if base != whole:
        build = partial(write_share, layout.data(whole), data.train_share)
        yield Step(layout.data(base), (data.train_share, content(whole)), build)
    if layout.training_set != base:
        build = partial(write_perturbed, layout.data(base), data.speed_perturb_factors)
        yield Step(layout.data(layout.training_set), (data.speed_perturb_factors, content(base)), build)


def _report_dropped(
    dropped: dict[str, str], total: int, split: str, folder: Path, final_folder: Path, limits: dict[str, str]
) -> None:
    """`limits` names, for each reason that has one, the setting that would let those utterances in."""
    write_table(folder / split / "dropped", dropped)
    counts = sorted(Counter(dropped.values()).items())
    reasons = ", ".join(f"{count} {reason}" for reason, count in counts)
    if settings := dict.fromkeys(limits[reason] for reason, _ in counts if reason in limits):
        reasons += f"; to keep more, change {' or '.join(settings)}"
    if len(dropped) == total:
        raise UserError(f"all {total} {split} utterances would be left out: {reasons}")
    if dropped:
        listed = final_folder / split / "dropped"
        log.info("  %s leaves out %d of %d: %s. The ids are in %s", split, len(dropped), total, reasons, listed)


def length_filter(layout: Layout) -> Iterator[Step]:
    """Only training and its validation loss see the result. The sets that are scored stay whole."""
    limits, speech = layout.run.data, layout.run.task.speech
    sources = {}
    for split, name in zip(SPLITS, [layout.training_set, layout.valid_set], strict=True):
        sources[split] = {"text": layout.references(name)}
        if speech:
            sources[split] |= {
                file: layout.features(name) / file for file in ("feats.scp", "utt2num_frames", "utt2checksum")
            }
        if layout.run.task.translates and (layout.data(name) / layout.source_text).exists():
            sources[split]["src_text"] = layout.data(name) / layout.source_text

    def reason(tables: dict[str, dict[str, str]], key: str) -> str | None:
        if layout.run.task.streams:  # every line is part of the stream
            return None
        texts = [tables[file][key] for file in (["text"] if speech else ["text", "src_text"])]
        if speech and int(tables["utt2num_frames"][key]) < limits.min_frames:
            return "too_few_frames"
        if speech and int(tables["utt2num_frames"][key]) > limits.max_frames:
            return "too_many_frames"
        if not all(texts):
            return "empty_text"
        return "too_many_characters" if max(map(len, texts)) > limits.max_chars else None

    options = {
        "too_few_frames": f"--min_frames (now {limits.min_frames})",
        "too_many_frames": f"--max_frames (now {limits.max_frames})",
        "too_many_characters": f"--max_chars (now {limits.max_chars})",
    }

    def build(folder: Path) -> None:
        for split, paths in sources.items():
            tables = {file: read_table(path) for file, path in paths.items()}
            dropped = {key: why for key in tables["text"] if (why := reason(tables, key))}
            _report_dropped(
                dropped, len(tables["text"]), split, folder, Path(layout.relative(layout.filtered)), options
            )
            for file, table in tables.items():
                write_table(folder / split / file, {key: value for key, value in table.items() if key not in dropped})

    content = digest_files(path for paths in sources.values() for path in paths.values())
    key = (limits.min_frames, limits.max_frames, limits.max_chars, content)
    yield Step(layout.filtered, key, build, format_1_key=content)


def subwords(layout: Layout) -> Iterator[Step]:
    """One vocabulary from both sides of the training text, so the three tasks share it."""
    if layout.run.parent:
        yield from parents_vocabulary(layout, layout.run.parent)
        return
    paths = [layout.data(layout.base_set) / name for name in (layout.source_text, layout.translation_text)]
    paths = [path for path in paths if path.exists()]

    def build(folder: Path) -> None:
        from espnet_dropdim.data.subwords import count_characters, train_bpe

        lines = [line for path in paths for line in read_table(path).values() if line]
        size, characters = layout.run.data.nbpe, count_characters(lines)
        if characters > size and size == read_recipe(layout.run.recipe).data.nbpe:  # as Chinese and Korean have
            size += characters
        log.info("  %d tokens", train_bpe(lines, size, folder))

    yield Step(layout.tokens, digest_files(paths), build)


def encoded_frames(frames: int, input_layer: str) -> int:
    for kernel, stride in SUBSAMPLING.get(input_layer, []):
        frames = (frames - kernel) // stride + 1
    return frames


def _unfit(frames: int, target: list[int], input_layer: str, ctc: bool) -> str | None:
    """Why this model would learn nothing from an utterance, where ESPnet would say nothing."""
    frames = encoded_frames(frames, input_layer)
    if frames < 1:
        return "too_few_frames"
    repeats = sum(a == b for a, b in itertools.pairwise(target))  # CTC needs a blank between equal tokens
    return "too_long_for_ctc" if ctc and frames < len(target) + repeats else None


def stats(layout: Layout) -> Iterator[Step]:
    """ESPnet's shape files, which say what is batched and how. No model has to run for them."""
    speech, rules = layout.run.task.speech, layout.length_rules
    files = ["text", "utt2num_frames" if speech else "src_text"]
    subsampling = "the subsampling, encoder_conf.input_layer"
    limits = {"too_few_frames": subsampling, "too_long_for_ctc": f"--nbpe or {subsampling}"}

    def build(folder: Path) -> None:
        from espnet_dropdim.data.subwords import load_bpe

        bpe, vocabulary = load_bpe(layout.tokens / "bpe.model"), len(read_lines(layout.tokens / "tokens.txt"))
        for split in SPLITS:
            texts, inputs = (read_table(layout.filtered / split / file) for file in files)
            shapes, input_shapes, dropped = {}, {}, {}
            targets = {key: bpe.encode(text) for key, text in texts.items()}
            # ESPnet sorts by input length alone and keeps this order in a tie, so targets need little padding.
            for key, target in sorted(targets.items(), key=lambda item: len(item[1])):
                if rules and (why := _unfit(int(inputs[key]), target, *rules)):
                    dropped[key] = why
                    continue
                shapes[key] = f"{len(target)},{vocabulary}"
                input_shapes[key] = (
                    f"{inputs[key]},{DIMENSIONS}" if speech else f"{len(bpe.encode(inputs[key]))},{vocabulary}"
                )
            _report_dropped(dropped, len(texts), split, folder, Path(layout.relative(layout.stats)), limits)
            write_table(folder / split / "text_shape", shapes)
            write_table(folder / split / f"{layout.run.task.input_name}_shape", input_shapes)

    inputs = [layout.tokens / "bpe.model", *(layout.filtered / split / file for split in SPLITS for file in files)]
    yield Step(layout.stats, (rules, digest_files(inputs)), build)
