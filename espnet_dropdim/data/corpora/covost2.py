"""CoVoST 2 (Wang et al. 2020): Common Voice's clips and transcripts, and a table of translations for each pair."""

import csv
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from espnet_dropdim.data.corpora.archives import unpack
from espnet_dropdim.data.corpora.records import Corpus, Sets, Source, Utterance, find_audio
from espnet_dropdim.support.errors import UserError
from espnet_dropdim.support.progress import log

# The set that each `split` goes to, by the makers' rule.
_SETS = {"train": "train", "train_covost": "train", "dev": "dev", "test": "test"}

HELP = (
    "CoVoST 2 is described at https://github.com/facebookresearch/covost. Unpack version 4 of Common Voice in the "
    "source language, which gives clips/ and validated.tsv, put covost_v2.{src}_{tgt}.tsv (or its .tar.gz) beside "
    "them, and give that folder"
)


def _rows(path: Path, columns: Sequence[str], source: Source) -> Iterator[tuple[str, list[str]]]:
    """(file:line, these columns' cells). As the makers read it, nothing is quoted and a backslash escapes."""
    lines = (line.replace("\r", " ") for line in source.lines(path) or [])
    reader = csv.reader(lines, delimiter="\t", quoting=csv.QUOTE_NONE, escapechar="\\")
    header = [name.strip().lower() for name in next(reader, [])]
    if missing := [column for column in columns if column not in header]:
        source.problems.add(f"{path}:1", f"the header has no column {missing[0]!r}")
        return
    places = [header.index(column) for column in columns]
    for cells in reader:
        origin = f"{path}:{reader.line_num}"
        if max(places) < len(cells) <= len(header):
            yield origin, [cells[place].strip() for place in places]
        elif "".join(cells).strip():
            source.problems.add(origin, f"the row has {len(cells)} cells, but the header has {len(header)}")


def _as_published(lang: str) -> str:
    """zh-CN for zh-cn."""
    language, dash, region = lang.partition("-")
    return language + dash + region.upper()


def _common_voice(source: Source) -> Path:
    """The source language's folder of Common Voice: the one with the translations, or one below it."""
    root, lang = source.root, _as_published(source.src_lang)
    for folder in (root, root / lang, *sorted(root.glob(f"*/{lang}"))):
        if (folder / "validated.tsv").exists() or (folder / "clips").is_dir():
            return folder
    return root


def _utterance(origin: str, cells: Sequence[str], clips: Path) -> Utterance:
    path, sentence, translation, client = cells
    speaker = client[:16]  # of 128 hexadecimal digits
    return Utterance(Path(path).stem, origin, sentence, translation, find_audio(clips / path), speaker=speaker)


def _join(translations: Path, common_voice: Path, source: Source) -> Sets:
    """Each translated clip, with its transcript and speaker from Common Voice."""
    validated = common_voice / "validated.tsv"
    if not validated.exists():
        raise UserError(f"{validated} is missing. {HELP.format(src=source.src_lang, tgt=source.tgt_lang)}")
    wanted, others = {}, Counter[str]()
    for _, (path, translation, split) in _rows(translations, ["path", "translation", "split"], source):
        if split in _SETS:
            wanted[path] = (translation, _SETS[split])
        else:
            others[split] += 1
    for split, count in others.items():
        log.info("  %s: %d rows of the split %r belong to no set", translations.name, count, split)
    total = len(wanted)
    sets: Sets = {name: [] for name in _SETS.values()}
    for origin, (path, sentence, client) in _rows(validated, ["path", "sentence", "client_id"], source):
        if path in wanted:
            translation, name = wanted.pop(path)
            sets[name].append(_utterance(origin, [path, sentence, translation, client], common_voice / "clips"))
    if wanted and not source.problems:  # scores on what is left would not compare with anyone's
        lacks = f"lacks {len(wanted):,} of the {total:,} translated clips, such as {next(iter(wanted))}"
        source.problems.add(validated, f"{lacks}; CoVoST 2 was made from version 4 of Common Voice")
    return sets


def read(source: Source) -> Sets:
    """From the three files that the makers' script writes, or else from the two that it reads."""
    source.is_common_voice = True
    root, common_voice = source.root, _common_voice(source)
    stem = f"covost_v2.{_as_published(source.src_lang)}_{_as_published(source.tgt_lang)}"
    splits = {name: root / f"{stem}.{name}.tsv" for name in _SETS.values()}
    if all(path.exists() for path in splits.values()):
        columns, clips = ["path", "sentence", "translation", "client_id"], common_voice / "clips"
        return {
            name: [_utterance(*row, clips) for row in _rows(path, columns, source)] for name, path in splits.items()
        }
    table, archive = root / f"{stem}.tsv", root / f"{stem}.tsv.tar.gz"
    if table.exists() or not archive.exists():
        return _join(table, common_voice, source)
    with tempfile.TemporaryDirectory() as scratch:
        unpack([archive], Path(scratch))
        unpacked = next(Path(scratch).rglob(table.name), Path(scratch, table.name))
        sets = _join(unpacked, common_voice, source)
    source.touched.remove(unpacked)
    source.touched.add(archive)
    return sets


COVOST2 = Corpus(read, "covost_v2.{src}_{tgt}.*tsv*", HELP, language_pairs=True)
