"""A set in the layout of IWSLT's shared tasks, which is MuST-C's: wav/, txt/<set>.yaml and txt/<set>.<lang>."""

from pathlib import Path

from espnet_dropdim.data.corpora.must_c import add_text, read_segments
from espnet_dropdim.data.corpora.names import in_languages, may_be_data
from espnet_dropdim.data.corpora.records import Source, Utterance
from espnet_dropdim.support.errors import UserError

YAML_SUFFIXES = (".yaml", ".yml")


def segment_lists(folder: Path) -> list[Path]:
    """The set's own, or else all that its txt/ holds."""
    lists = sorted(path for path in folder.glob("txt/[!.]*") if path.suffix.lower() in YAML_SUFFIXES)
    return [path for path in lists if path.stem == folder.name] or lists


def read_iwslt(index: Path, source: Source) -> list[Utterance]:
    """`index` is the YAML list of segments. A blind test set has no text beside it."""
    above = index.parent.parent
    folders = [index.parent / "wav", above / "wav", above / "wavs", above / "audio"]
    utterances = read_segments(index, next((folder for folder in folders if folder.is_dir()), above / "wav"), source)
    others = [path for path in source.listing(index.parent) if path != index and may_be_data(path)]
    files = {}
    for side, paths in in_languages(others, source).items():
        paths = [path for path in paths if path.stem == index.stem] or paths
        if len(paths) > 1:
            raise UserError(f"{index.parent}: the {side} is there more than once: {', '.join(p.name for p in paths)}")
        files[side] = paths[0]
    add_text(utterances, index, files, source)
    source.ignored += [path for path in others if path not in files.values()]
    return utterances
