"""Unpacking a tar or zip archive so that nothing is written outside its folder."""

import gzip
import os
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path

from tqdm import tqdm
from tqdm.utils import CallbackIOWrapper

from espnet_dropdim.data.corpora.records import Measured, is_audio
from espnet_dropdim.support.errors import UserError
from espnet_dropdim.support.progress import log, progress_bar

OnFile = Callable[[Path], None]  # is called as soon as a file has been written

_SUFFIXES = (".zip", ".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz")


class _Unsafe(Exception):
    pass


def is_archive(path: Path) -> bool:
    return path.is_file() and path.name.lower().endswith(_SUFFIXES)


def _inside(name: str) -> str:
    """A member's path. No symbolic link is ever made, so its spelling alone says where it leads."""
    path = os.path.normpath(name)
    if path.startswith("/") or path.split("/")[0] == "..":
        raise _Unsafe(f"{name!r} lies outside it")
    return path


def _unzip(archive: Path, folder: Path, bar: tqdm, on_file: OnFile) -> None:
    with zipfile.ZipFile(archive) as zipped:
        for member in zipped.infolist():
            _inside(member.filename)
            path = Path(zipped.extract(member, folder))
            if not member.is_dir():
                on_file(path)
            bar.update(member.compress_size)


def _untar(archive: Path, folder: Path, bar: tqdm, on_file: OnFile) -> None:
    """Files only, and links to them as hard links. tarfile's own safe filter would make symbolic links."""
    links = []
    with archive.open("rb") as file, tarfile.open(fileobj=CallbackIOWrapper(bar.update, file, "read")) as tar:
        for member in tar:
            path = folder / _inside(member.name)
            (path if member.isdir() else path.parent).mkdir(parents=True, exist_ok=True)
            if member.issym() or member.islnk():
                start = Path(member.name).parent if member.issym() else Path()
                links.append((path, folder / _inside(str(start / member.linkname))))
            elif member.isfile() and (content := tar.extractfile(member)):
                with path.open("wb") as target:
                    shutil.copyfileobj(content, target)
                on_file(path)
        while tar.fileobj.read(2**20):  # gzip's own checksum comes at the very end
            pass
    for path, original in links:
        if original.is_file() and not path.exists():
            path.hardlink_to(original)


def unpack(archives: Sequence[Path], folder: Path) -> None:
    needed, free = sum(archive.stat().st_size for archive in archives), shutil.disk_usage(folder).free
    if needed > free:
        raise UserError(
            f"unpacking needs over {needed / 1e9:.1f} GB, and {free / 1e9:.1f} GB are free in {folder.parent}"
        )
    _extract(archives, folder, lambda path: None)


def unpack_without_audio(archives: Sequence[Path], folder: Path) -> Measured:
    """For checking a corpus in little space: each audio file is measured as it comes, and then emptied."""
    from espnet_dropdim.data.audio import measure

    by_inode = {}  # so that links to a file get its result too

    def measure_and_empty(path: Path) -> None:
        if is_audio(path):
            by_inode[path.stat().st_ino] = measure(path)
            os.truncate(path, 0)

    _extract(archives, folder, measure_and_empty)
    return {path: by_inode[path.stat().st_ino] for path in folder.rglob("*") if path.stat().st_ino in by_inode}


def _extract(archives: Sequence[Path], folder: Path, on_file: OnFile) -> None:
    for archive in archives:
        log.info("unpacking %s", archive)
        try:
            with progress_bar("unpacking", archive.stat().st_size, "B") as bar:
                (_unzip if archive.suffix.lower() == ".zip" else _untar)(archive, folder, bar, on_file)
        except (_Unsafe, tarfile.TarError, zipfile.BadZipFile, gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise UserError(f"{archive}: is damaged or unsafe, so it was not unpacked: {error}") from None
