"""From the path that a user gives to a corpus's top folder: searching for it, or downloading it."""

import http.client
import shutil
import urllib.request
from collections.abc import Sequence
from pathlib import Path

from tqdm.utils import CallbackIOWrapper

from espnet_dropdim.data.corpora.archives import is_archive, unpack
from espnet_dropdim.data.corpora.records import Corpus, Download
from espnet_dropdim.support.errors import UserError
from espnet_dropdim.support.files import digest, read_lines
from espnet_dropdim.support.progress import log, progress_bar


def _filled(pattern: str, src: str, tgt: str) -> str:
    """A pattern for these languages. Options are in lower case, and a file's region may not be, as in zh-CN."""

    def in_any_case(lang: str) -> str:
        language, dash, region = lang.partition("-")
        return language + dash + "".join(f"[{c}{c.upper()}]" if c.isalpha() else c for c in region)

    return pattern.format(src=in_any_case(src), tgt=in_any_case(tgt))


def _roots(path: Path, marker: str) -> list[Path]:
    folders = [path] if path.is_dir() else []
    for _ in range(3):
        if roots := [folder for folder in folders if any(folder.glob(marker))]:
            return roots
        folders = sorted(child for folder in folders for child in folder.glob("*/") if child.is_dir())
    return []


def _unwrapped(path: Path) -> Path:
    """A folder that holds only another, as in an archive, is no set, unless that is an IWSLT set's txt/."""
    entries = list(path.glob("[!._]*")) if path.is_dir() else []
    return entries[0] if len(entries) == 1 and entries[0].is_dir() and entries[0].name != "txt" else path


def find_root(corpus: Corpus, path: Path, src: str, tgt: str) -> Path | None:
    """The corpus's top folder, at `path` or up to two levels below it."""
    if is_archive(path):
        return None
    if not corpus.marker:
        return _unwrapped(_unwrapped(path))
    roots = _roots(path, _filled(corpus.marker, src, tgt))
    if len(roots) > 1:
        raise UserError(f"{path} holds several copies of the corpus; give one of: {', '.join(map(str, roots))}")
    return roots[0] if roots else None


def check_language(corpus: Corpus, path: Path, src: str, tgt: str) -> None:
    """Where `path` is the corpus in another language only, say so, before anything is unpacked."""

    def found(lang: str) -> list[Path]:
        patterns = [pattern.format(src=src, tgt=lang) for pattern in corpus.archives if "{tgt}" in pattern]
        archives = [file for file in (path, *path.glob("*")) if any(map(file.match, patterns))]
        return archives + _roots(path, _filled(corpus.marker, src, lang))

    if corpus.language_pairs and not found(tgt) and (others := found("??") or found("??-??")):
        raise UserError(f"there is no {src}-{tgt} in {', '.join(map(str, others))}; name the language with --tgt_lang")


def find_archives(corpus: Corpus, path: Path, src: str, tgt: str) -> list[Path]:
    """The archive `path`, or the corpus's archives in the folder `path`. One of several brings the others."""
    if path.is_file():
        if not is_archive(path):
            return []
        if path.name not in corpus.archives:
            return [path]
        path = path.parent
    archives = []
    for pattern in corpus.archives:
        found = sorted(path.glob(pattern.format(src=src, tgt=tgt)))
        if len(found) > 1:
            raise UserError(f"{path} holds several archives of the corpus; give one of: {', '.join(map(str, found))}")
        archives += found
    if archives and len(archives) < len(corpus.archives):
        raise UserError(f"{path} must hold all of: {', '.join(corpus.archives)}")
    return archives


def text_checksum(root: Path, patterns: Sequence[str]) -> str:
    return digest([read_lines(path) for pattern in patterns for path in sorted(root.glob(pattern))])


def download(source: Download, folder: Path) -> None:
    """Fetch, unpack and verify a corpus."""
    archive = folder / "download.tar.gz"
    log.info("downloading %s", source.url)
    try:
        with (
            urllib.request.urlopen(source.url, timeout=60) as response,
            archive.open("wb") as file,
            progress_bar("downloading", response.length, "B") as bar,
        ):
            shutil.copyfileobj(CallbackIOWrapper(bar.update, response, "read"), file)
    except (OSError, http.client.HTTPException) as error:
        raise UserError(f"cannot download {source.url}: {error}. Fetch it elsewhere and give it as --corpus") from None
    unpack([archive], folder)
    archive.unlink()
    if not any(text_checksum(top, source.files) == source.sha256 for top in folder.iterdir()):
        raise UserError(
            f"the text in {source.url} does not have the expected checksum, so it was discarded. "
            "To use it all the same, fetch it yourself and give it as --corpus"
        )
