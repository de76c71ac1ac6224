"""A user's own data: one set, or a folder of sets that are told apart by their names."""

import re
from pathlib import Path

from espnet_dropdim.data.corpora.names import in_languages, may_be_data, words
from espnet_dropdim.data.corpora.one_set import lists_a_set, read_folder, read_listed_set
from espnet_dropdim.data.corpora.parallel_text import read_parallel_text
from espnet_dropdim.data.corpora.records import Corpus, Sets, Source, Utterance, is_audio
from espnet_dropdim.support.errors import UserError

_VALIDATION_NAMES = ("dev", "valid", "validation", "val")  # in the order in which they are preferred
_ROLES = {
    "train": re.compile(r"train(ing)?\d*"),
    "dev": re.compile(r"(news)?(dev|devel|development|val|valid|validate|validation)\d*"),
    "test": re.compile(r"(news)?(test|tst|eval)(\d\w*)?|testing|evaluation"),
}

HELP = (
    "Give a TSV, CSV or JSON-lines manifest (columns audio, start, end, transcript, translation), a Kaldi data folder, "
    "or a folder with a set named train and optionally dev and test, each as <set>.tsv, <set>.csv, <set>.jsonl, "
    "a Kaldi or IWSLT folder <set>/, or parallel text <set>.{src} and <set>.{tgt} "
    "(--src_lang and --tgt_lang name the languages)"
)


def _role(name: str) -> str | None:
    """Which of train, dev and test a name means. Its first such word decides: train_dev is part of train."""
    return next((role for word in words(name) for role, pattern in _ROLES.items() if pattern.fullmatch(word)), None)


def _groups(entries: list[Path], source: Source) -> dict[str, list[Path]]:
    """The files and folders of each name, which is what comes before the first dot.

    Where none is called `train`, longer names count too: train_manifest.json, corpus.train.en, fairseq's train_st.tsv.
    """
    names = {path: "_".join(path.name.lower().split()).split(".") for path in entries}
    are_plain = any(path.is_file() or lists_a_set(path, source) for path in entries if names[path][0] == "train")
    groups: dict[str, list[Path]] = {}
    for path, parts in names.items():
        name = parts[0]
        if not are_plain or _names_the_pair(path, source):
            name = next((part for part in parts if _role(part)), name)
            name = re.sub(r"^manifest[-_]|[-_]manifest$|_(asr|st)(_.*)?$", "", name)
        if not are_plain or _role(words(name)[0]):
            groups.setdefault(name, []).append(path)
    return groups


def _names_the_pair(path: Path, source: Source) -> bool:
    pair = f"{re.escape(source.src_lang)}[-_]{re.escape(source.tgt_lang)}"
    return re.search(rf"[._]{pair}(\.(\w+\.)?(tsv|csv|jsonl?))?$", path.name, re.IGNORECASE) is not None


def _joined_by_id(asr: Path, st: Path, source: Source) -> list[Utterance]:
    """fairseq keeps the transcripts and the translations of one set in a manifest each."""
    transcripts = {utterance.id: utterance.transcript for utterance in read_listed_set(asr, source)}
    utterances = read_listed_set(st, source)
    if all(utterance.id in transcripts for utterance in utterances):
        for utterance in utterances:
            utterance.transcript = transcripts[utterance.id]
        return utterances
    source.ignored.append(asr if source.translates else st)
    return utterances if source.translates else read_listed_set(asr, source)


def _read_set(name: str, paths: list[Path], source: Source) -> list[Utterance] | None:
    """From the files and folders that bear a set's name. None where they are no set."""
    tables = [path for path in paths if lists_a_set(path, source)]
    if len(tables) > 1:
        others = [path for path in tables if "asr" in words(path.name)]
        of_the_pair = [path for path in tables if _names_the_pair(path, source)]
        tables = [*others, *of_the_pair] if of_the_pair else tables
    by_task = {task: path for path in tables for task in ("asr", "st") if task in words(path.name)}
    if len(tables) == len(by_task) == 2:
        return _joined_by_id(by_task["asr"], by_task["st"], source)
    texts = in_languages([path for path in paths if path.is_file() and path not in tables], source)
    sources, targets = texts.get("transcript", []), texts.get("translation", [])
    found = ", ".join(path.name for path in paths)
    if len(tables) + len(sources) * len(targets) > 1 or (not tables and len(sources) > 1):
        raise UserError(f"{source.root}: the set {name!r} is there more than once: {found}; name others like test_2024")
    if tables:
        return read_listed_set(tables[0], source)
    if sources and (targets or _role(name) == "test"):
        return read_parallel_text(name, sources + targets, source)
    if texts:
        langs = f"{source.src_lang} and {source.tgt_lang}"
        raise UserError(f"{source.root}: has {found}, but not both of {langs}; set --src_lang and --tgt_lang")
    return None


def _read_named_sets(groups: dict[str, list[Path]], source: Source) -> Sets:
    """The training set, the validation set, and the sets that are scored."""
    names = {role: [name for name in groups if _role(name) == role] for role in _ROLES}
    plain_validation = [name for name in _VALIDATION_NAMES if name in groups]
    sets: Sets = {}

    def add(name: str, called: str) -> None:
        utterances = _read_set(name, groups[name], source)
        folders = [path for path in groups[name] if path.is_dir()]
        if utterances is None and len(folders) == 1 and not _holds_audio_of(folders[0], sets):
            utterances = read_folder(folders[0], source)
            if utterances and _role(name) != "test" and utterances[0].transcript is utterances[0].translation is None:
                return  # clips alone can only be decoded
        if utterances is not None:
            sets[called] = utterances

    for name in sorted(names["train"], key=lambda name: name != "train"):
        if name == "train" or "train" not in sets:
            add(name, "train")
        elif "train" not in groups and any(lists_a_set(path, source) or path.is_file() for path in groups[name]):
            raise UserError(f"{source.root}: has several training sets, {', '.join(names['train'])}; name one `train`")
    for name in [*plain_validation, *(name for name in names["dev"] if name not in plain_validation)]:
        if "dev" not in sets:
            add(name, "dev")
        elif name in plain_validation:
            add(name, name)
    for name in names["test"]:
        add(name, name)
    return dict(sorted(sets.items()))


def _holds_audio_of(folder: Path, sets: Sets) -> bool:
    parents = {utterance.audio.parent for utterances in sets.values() for utterance in utterances if utterance.audio}
    return any(parent.is_relative_to(folder) for parent in parents)


def _unused(entries: list[Path], sets: Sets, source: Source) -> list[Path]:
    """The files that may be data, and the folders that may be sets, of which nothing was read."""
    used = {path for file in source.touched if file.is_file() for path in (file, file.parent, file.parent.parent)}
    unused = []
    for path in entries:
        may_be_set = path.is_dir() and (lists_a_set(path, source) or _role(path.name))
        if path not in used and (may_be_data(path) or (may_be_set and not _holds_audio_of(path, sets))):
            unused.append(path)
    return unused


def _read_only_set(groups: dict[str, list[Path]], source: Source) -> Sets:
    """One set under any name is the training set."""
    candidates = {
        name: paths
        for name, paths in groups.items()
        if any(lists_a_set(path, source) for path in paths) or in_languages(list(filter(Path.is_file, paths)), source)
    }
    if len(candidates) != 1:
        return {}
    return {"train": _read_set(*candidates.popitem(), source) or []}


def read(source: Source) -> Sets:
    root = source.root
    if root.is_file():
        return {"train": read_listed_set(root, source)}
    entries = [path for path in source.listing(root) if not is_audio(path)]
    groups = _groups(entries, source)
    sets = _read_named_sets(groups, source)
    if not sets and ((root / "wav.scp").exists() or (root / "txt").is_dir()) and lists_a_set(root, source):
        return {"train": read_listed_set(root, source)}
    sets = sets or _read_only_set(groups, source)
    if "train" not in sets:
        listed = ", ".join(path.name for path in source.listing(root)[:12]) or "nothing"
        raise UserError(
            f"{root}: found no training set among: {listed}. {HELP.format(src=source.src_lang, tgt=source.tgt_lang)}"
        )
    source.ignored += _unused(entries, sets, source)
    return sets


CUSTOM = Corpus(read, marker="", help=HELP)
