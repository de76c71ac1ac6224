"""Stage 1: from a corpus as it comes to checked Kaldi data folders."""

from collections.abc import Collection, Iterable, Iterator
from functools import partial
from pathlib import Path

from espnet_dropdim.data.corpora.archives import is_archive, unpack
from espnet_dropdim.data.corpora.check import read_and_check
from espnet_dropdim.data.corpora.locate import check_language, download, find_archives, find_root
from espnet_dropdim.data.corpora.records import AUDIO_SUFFIXES, Source
from espnet_dropdim.data.datadir import write_data_folder
from espnet_dropdim.data.text import RULES_VERSION
from espnet_dropdim.experiment import formats
from espnet_dropdim.recipe.layout import Layout
from espnet_dropdim.recipe.stages import misread
from espnet_dropdim.recipe.steps import Step, Steps, is_whole, replacing
from espnet_dropdim.support.config import Config
from espnet_dropdim.support.errors import Problems, UserError
from espnet_dropdim.support.files import digest, digest_files, file_state, read_table, write_lines, write_table
from espnet_dropdim.support.progress import log
from espnet_dropdim.tasks import StageNumber

PROBLEMS_SHOWN = 50
LARGEST_HASHED_ARCHIVE = 500 * 2**20  # bytes
_OUR_FOLDERS = {"data", "dump", "exp", "work", "downloads", "jobs"}


def _content(path: Path) -> str:
    return f"content {digest_files([path])}"


def _listing(folder: Path) -> str:
    """The work folder's own entries may lie in a corpus's folder."""
    return digest(sorted({child.name for child in folder.iterdir()} - _OUR_FOLDERS))


def _states(paths: Iterable[Path], audio: Collection[Path] = ()) -> dict[str, str | None]:
    """For each path, something that changes when the file does, or when the folder gains or loses an entry.

    Audio, and an archive so large that it holds audio, count by size and time. All else counts by content.
    """
    states: dict[str, str | None] = {}
    for path in sorted(paths):
        if path.is_file():
            by_time = path in audio or (is_archive(path) and path.stat().st_size > LARGEST_HASHED_ARCHIVE)
            states[str(path)] = file_state(path) if by_time else _content(path)
        else:
            states[str(path)] = _listing(path) if path.is_dir() else None
    return states


def _has_changed(path: Path, state: str | None) -> bool:
    if not path.is_file():
        return state != (_listing(path) if path.is_dir() else None)
    return state != (_content(path) if str(state).startswith("content") else file_state(path))


def _obtain(layout: Layout, path: Path | None) -> tuple[Path, list[Path]]:
    """The corpus's top folder, unpacked, downloaded or generated where need be, and the archives it came from."""
    corpus, langs = layout.corpus, (layout.run.data.src_lang, layout.run.data.tgt_lang)
    name, advice = layout.run.corpus_name, corpus.help.format(src=langs[0], tgt=langs[1])
    marker, archives = corpus.marker.format(src=langs[0], tgt=langs[1]), []
    if path is not None:
        if not path.exists():
            raise UserError(f"--corpus {path} does not exist. {advice}")
        if root := find_root(corpus, path, *langs):
            return root, []
        check_language(corpus, path, *langs)
        if not (archives := find_archives(corpus, path, *langs)):
            raise UserError(f"--corpus {path}: found no {name} corpus with {marker}. {advice}")
        key = _states(archives)
        step = Step(Path("downloads", "_".join(archives[0].name.split())), key, partial(unpack, archives))
    elif corpus.generate:
        step = Step(Path("downloads", name), name, corpus.generate)
    elif corpus.download:
        step = Step(Path("downloads", name), corpus.download.sha256, partial(download, corpus.download))
    else:
        raise UserError(f"{layout.run.recipe} needs --corpus PATH. {advice}")
    with Steps() as steps:
        steps.ensure(step)
    if not (root := find_root(corpus, step.folder, *langs)):
        check_language(corpus, step.folder, *langs)
        raise UserError(f"{path or name} holds no {marker}. {advice}")
    return root, archives


def _refuse(problems: Problems) -> None:
    report = Path("data/local/problems.txt")
    report.unlink(missing_ok=True)
    if problems:
        write_lines(report, problems)
        shown = "".join(f"\n  {problem}" for problem in problems[:PROBLEMS_SHOWN])
        more = f"\n  … all of them are in {report.absolute()}" if len(problems) > PROBLEMS_SHOWN else ""
        raise UserError(f"the corpus has {len(problems)} problem{'s' * (len(problems) > 1)}:{shown}{more}")


def _texts(folder: Path) -> set[str]:
    """A fingerprint of each side's text as it was given."""
    return {digest_files([path]) for path in [*folder.glob("text.raw.*"), *folder.glob("text")]}


def _check_same_corpus(layout: Layout, record: Config, old: Path, new: Path) -> None:
    """A corpus may be edited or moved, but another one, or another language of it, does not take its place."""
    if not _texts(old) <= _texts(new):
        held = " and ".join(sorted(path.suffix[1:] for path in old.glob("text.raw.*"))) or "text"
        raise UserError(
            f"{old} holds the {held} of {record['path'] or layout.run.corpus_name}, and this run asks for "
            "another corpus or other languages. Give it another --workdir, or remove that folder to replace it"
        )


def _key(layout: Layout, path: Path | str | None) -> tuple[object, ...]:
    run = layout.run
    return run.corpus_name, path, run.data.src_lang, run.data.tgt_lang


def _build(layout: Layout, path: Path | None, folder: Path) -> None:
    run, langs = layout.run, (layout.run.data.src_lang, layout.run.data.tgt_lang)
    root, archives = _obtain(layout, path)
    source = Source(root, *langs, run.task.translates)
    checked = read_and_check(layout.corpus, source, run.machine.nj)
    _refuse(Problems(checked.problems + (checked.audio_problems if run.task.speech else [])))
    contents = checked.contents
    if lacking := run.task.needs - set(contents):
        where = f"a manifest column; in a Kaldi folder wav.scp, `text` or text.{langs[0]}, and text.{langs[1]}"
        raise UserError(
            f"{run.recipe} needs the {' and '.join(sorted(lacking))} of the training and validation sets in {root} "
            f"({where}; --src_lang and --tgt_lang name the languages). It found:\n{checked.report()}"
        )

    audio = {u.audio for utterances in checked.sets.values() for u in utterances if u.audio}
    watched = _states({*source.touched, *archives}, audio)
    log.info("%s", checked.report(layout.suffix))
    earlier = layout.read_record()
    made_for_another = not is_whole(layout.record_folder, _key(layout, path))
    for name, utterances in checked.sets.items():
        final_folder = layout.data(name + layout.suffix)
        with replacing(final_folder, run.corpus_name) as data:
            if layout.corpus.streams:
                write_table(data / layout.source_text, {u.id: u.transcript for u in utterances})
            else:
                write_data_folder(data, utterances, langs, checked.has_audio, run.machine.nj)
                write_lines(data / "clipped", checked.clipped.get(name, []))
            if name == "train" and earlier and made_for_another:
                _check_same_corpus(layout, earlier, final_folder, data)
            (layout.record_folder / "corpus.json").unlink(missing_ok=True)  # from here on the old data is not whole
    record = {
        "corpus": run.corpus_name,
        "path": path,
        "sets": [name + layout.suffix for name in checked.sets],
        "contents": contents,
        "can_train_asr": "transcript" in contents,
        "reader": misread.READER_VERSION,
        "archives": archives,
        "watched": watched,
        "text_rules": RULES_VERSION,
    }
    formats.CORPUS.write(folder / "corpus.json", record)


def _is_current(layout: Layout, record: Config, skipped: bool) -> bool:
    """An unpacked archive may be deleted, and for a run that skips this stage the whole corpus. None may change."""
    run = layout.run
    changed = [name for name, state in record["watched"].items() if _has_changed(run.workdir / name, state)]
    if skipped:
        has_its_audio = "audio" in record["contents"] or not run.task.speech
        return has_its_audio and not any((run.workdir / name).is_file() for name in changed)
    if any(name not in record["archives"] or Path(name).exists() for name in changed):
        return False
    whole = all(is_whole(layout.data(name), run.corpus_name) for name in record["sets"])
    if not (whole and run.task.needs <= set(record["contents"])):
        return False
    return misread.has_experiments(layout) or not misread.in_corpus(layout)


def data(layout: Layout) -> Iterator[Step]:
    """A run that names no corpus uses the one that the work folder was prepared from."""
    run, record = layout.run, layout.read_record()
    if record and record["corpus"] != run.corpus_name:
        raise UserError(f"{run.workdir} holds the corpus {record['corpus']}; give {run.recipe} another --workdir")
    prepared_from = Path(record["path"]) if record and record["path"] else None
    path = run.corpus_path or prepared_from
    has_moved = prepared_from is not None and not prepared_from.exists()
    if has_moved and run.stages[0] > StageNumber.DATA:
        path = prepared_from

    def still_valid(skipped: bool) -> bool:
        current = layout.read_record()
        return current is not None and _is_current(layout, current, skipped)

    yield Step(layout.record_folder, _key(layout, path), partial(_build, layout, path), still_valid)


def watch_text_by_content(layout: Layout) -> None:
    """An earlier release's record has the size and time of text files too. Call it once those are found unchanged."""
    record, workdir = layout.record, layout.run.workdir
    if any(str(state).startswith("content") for state in record["watched"].values()):
        return
    tables = [layout.data(name) / "wav.scp" for name in layout.sets]
    audio = {Path(path) for table in tables if table.exists() for path in read_table(table).values()}
    files = [Path(name) for name in record["watched"] if (workdir / name).is_file()]
    text = [path for path in files if path not in audio and path.suffix.lower() not in AUDIO_SUFFIXES]
    formats.CORPUS.write(layout.record_folder / "corpus.json", record | {"watched": record["watched"] | _states(text)})
