"""Stage 1: from a corpus as it comes to checked Kaldi data folders."""

from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path

from espnet_dropdim.data.corpora.archives import unpack
from espnet_dropdim.data.corpora.check import Checked, read_and_check
from espnet_dropdim.data.corpora.locate import check_language, download, find_archives, find_root
from espnet_dropdim.data.corpora.records import Source
from espnet_dropdim.data.datadir import write_data_folder
from espnet_dropdim.recipe.layout import Layout
from espnet_dropdim.recipe.steps import Step, Steps, is_whole, replacing
from espnet_dropdim.support.errors import Problems, UserError
from espnet_dropdim.support.files import digest, file_state, write_json, write_lines, write_table
from espnet_dropdim.support.progress import log

PROBLEMS_SHOWN = 50


def _states(paths: Iterable[object]) -> dict[str, str | None]:
    """For each path, something that changes when the file does, or when the folder gains or loses an entry."""

    def state(path: Path) -> str | None:
        if path.is_dir():  # the work folder's own entries may lie in a corpus's folder
            return digest(
                sorted({child.name for child in path.iterdir()} - {"data", "dump", "exp", "work", "downloads", "jobs"})
            )
        return file_state(path) if path.exists() else None

    return {name: state(Path(name)) for name in sorted(map(str, paths))}


def _obtain(layout: Layout, path: Path | None) -> tuple[Path, list[Path]]:
    """The corpus's top folder, unpacked, downloaded or generated where need be, and the archives it came from."""
    corpus, langs = layout.corpus, (layout.run.data.src_lang, layout.run.data.tgt_lang)
    name, advice = layout.run.corpus_name, corpus.help.format(src=langs[0], tgt=langs[1])
    archives = []
    if path is not None:
        if not path.exists():
            raise UserError(f"--corpus {path} does not exist. {advice}")
        if root := find_root(corpus, path, *langs):
            return root, []
        check_language(corpus, path, *langs)
        if not (archives := find_archives(corpus, path, *langs)):
            raise UserError(
                f"--corpus {path}: found no {name} corpus with {corpus.marker.format(tgt=langs[1])}. {advice}"
            )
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
        raise UserError(f"{path or name} holds no {corpus.marker.format(tgt=langs[1])}. {advice}")
    return root, archives


def _contents(checked: Checked) -> list[str]:
    """Which of audio, transcript and translation the sets all have."""
    firsts = [utterances[0] for utterances in checked.sets.values()]
    texts = [side for side in ("transcript", "translation") if all(getattr(u, side) is not None for u in firsts)]
    return ["audio", *texts] if checked.has_audio else texts


def _needs(layout: Layout) -> set[str]:
    task = layout.run.task
    return {"audio" if task.speech else "transcript", "translation" if task.translates else "transcript"}


def _refuse(problems: Problems) -> None:
    report = Path("data/local/problems.txt")
    report.unlink(missing_ok=True)
    if problems:
        write_lines(report, problems)
        shown = "".join(f"\n  {problem}" for problem in problems[:PROBLEMS_SHOWN])
        more = f"\n  … all of them are in {report.absolute()}" if len(problems) > PROBLEMS_SHOWN else ""
        raise UserError(f"the corpus has {len(problems)} problem{'s' * (len(problems) > 1)}:{shown}{more}")


def _build(layout: Layout, path: Path | None, folder: Path) -> None:
    run, langs = layout.run, (layout.run.data.src_lang, layout.run.data.tgt_lang)
    root, archives = _obtain(layout, path)
    source = Source(root, *langs)
    checked = read_and_check(layout.corpus, source)
    _refuse(Problems(checked.problems + (checked.audio_problems if run.task.speech else [])))
    contents = _contents(checked)
    if lacking := _needs(layout) - set(contents):
        where = f"a manifest column; in a Kaldi folder wav.scp, `text` or text.{langs[0]}, and text.{langs[1]}"
        raise UserError(f"{run.recipe} needs the {' and '.join(sorted(lacking))} of every set in {root} ({where})")

    watched = _states({*source.touched, *archives})
    log.info("%s", checked.report(layout.suffix))
    (layout.record_folder / "corpus.json").unlink(missing_ok=True)  # from here on the old data is not whole
    for name, utterances in checked.sets.items():
        with replacing(Path("data", name + layout.suffix), run.corpus_name) as data:
            if layout.corpus.streams:
                write_table(data / layout.source_text, {u.id: u.transcript for u in utterances})
                continue
            write_data_folder(data, utterances, langs, checked.has_audio, run.options.nj)
            write_lines(data / "clipped", checked.clipped.get(name, []))
    record = {
        "corpus": run.corpus_name,
        "path": path,
        "sets": [name + layout.suffix for name in checked.sets],
        "contents": contents,
        "can_train_asr": all(checked.sets[name][0].transcript is not None for name in ("train", layout.corpus.valid)),
        "archives": archives,
        "watched": watched,
    }
    write_json(folder / "corpus.json", record)


def data(layout: Layout) -> Iterator[Step]:
    """A run that names no corpus uses the one that the work folder was prepared from."""
    run, record = layout.run, layout.read_record()
    if record and record["corpus"] != run.corpus_name:
        raise UserError(f"{run.workdir} holds the corpus {record['corpus']}; give {run.recipe} another --workdir")
    path = run.corpus_path or (Path(record["path"]) if record and record["path"] else None)

    def still_valid(skipped: bool) -> bool:
        """An unpacked archive may be deleted, and for a run that skips this stage the whole corpus. None may change."""
        record = layout.read_record()
        changed = [name for name, state in _states(record["watched"]).items() if state != record["watched"][name]]
        changed = [name for name in changed if name not in record["archives"] or Path(name).exists()]
        if skipped:
            return not any(Path(name).is_file() for name in changed) and (
                "audio" in record["contents"] or not run.task.speech
            )
        whole = all(is_whole(Path("data", name), run.corpus_name) for name in record["sets"])
        return whole and not changed and _needs(layout) <= set(record["contents"])

    key = (run.corpus_name, path, run.data.src_lang, run.data.tgt_lang)
    yield Step(layout.record_folder, key, partial(_build, layout, path), still_valid)
