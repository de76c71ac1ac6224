"""A step makes one folder. It reruns when its inputs or settings change, and is never seen half made."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from espnet_dropdim.experiment import formats
from espnet_dropdim.support.errors import DamagedFile, UserError
from espnet_dropdim.support.files import digest, locked, read_json

STAMP = ".stamp.json"
MOST_LISTED = 10_000  # files in a stamp
_BINARY = (".ark", ".npz", ".model", ".pth")


@dataclass(frozen=True)
class Step:
    folder: Path
    key: object  # the settings, and fingerprints of the inputs
    build: Callable[[Path], None]  # is given an empty folder
    still_valid: Callable[[bool], bool] = lambda skipped: True  # for inputs that only a build discovers
    format_1_key: object = None  # where an earlier release made the same folder under another key

    def is_current(self, skipped: bool) -> bool:
        made = is_whole(self.folder, self.key) or (self.format_1_key and is_whole(self.folder, self.format_1_key))
        return bool(made) and self.still_valid(skipped)


def _is_intact(path: Path, written_size: int | None) -> bool:
    """A table may have been edited by hand, so only a binary file has to keep its size."""
    if not path.exists():
        return False
    if path.suffix == ".json":
        try:
            read_json(path)
        except DamagedFile:
            return False
    if not written_size:
        return True
    size = path.stat().st_size
    return size == written_size if path.suffix in _BINARY else size > 0


def is_whole(folder: Path, key: object) -> bool:
    """Whether the folder was made for this key, and still has each of its files."""
    stamp = formats.STAMP.read_if_whole(folder / STAMP)
    if stamp is None or stamp["key"] != digest(key):
        return False
    return all(_is_intact(folder / name, size) for name, size in stamp["files"].items())


def _listing(folder: Path) -> list[str]:
    """Two levels deep, the upper first."""
    paths = [*sorted(folder.glob("*")), *sorted(folder.glob("*/*"))]
    return [str(path.relative_to(folder)) for path in paths if path.name != STAMP]


def _carry_over_users_files(folder: Path, partial: Path) -> None:
    """We replace only what we wrote. Without a readable stamp, that is taken to be what we have just written."""
    stamp = formats.STAMP.read_if_whole(folder / STAMP)
    ours = stamp["files"] if stamp else _listing(partial)
    if len(ours) >= MOST_LISTED:  # an unpacked corpus, whose list is not whole
        return
    for name in _listing(folder):
        theirs, copy = folder / name, partial / name
        inside_another = "/" in name and name.partition("/")[0] not in ours
        if name in ours or inside_another:
            continue
        if copy.exists():
            raise UserError(f"{theirs} was not written by us and would be replaced; move it away")
        copy.parent.mkdir(exist_ok=True)
        if theirs.is_dir() and not theirs.is_symlink():
            shutil.copytree(theirs, copy, symlinks=True)
        else:
            shutil.copy2(theirs, copy, follow_symlinks=False)


@contextmanager
def replacing(folder: Path, key: object) -> Iterator[Path]:
    """Yield an empty folder that takes the place of `folder` once the block has ended well."""
    partial, old = folder.with_name(f".{folder.name}.partial"), folder.with_name(f".{folder.name}.old")
    if old.exists() and not folder.exists():  # a kill came between the two renames below
        old.rename(folder)
    if folder.exists() and not (folder / STAMP).exists() and any(folder.iterdir()):
        raise UserError(f"{folder.absolute()} was not made by a recipe, so it is left alone; choose another --workdir")
    for leftover in (partial, old):
        shutil.rmtree(leftover, ignore_errors=True)
    partial.mkdir(parents=True)
    try:
        yield partial
        written = [partial / name for name in _listing(partial)[:MOST_LISTED]]
        sizes = {str(path.relative_to(partial)): path.stat().st_size if path.is_file() else None for path in written}
        if folder.exists():
            _carry_over_users_files(folder, partial)
        formats.STAMP.write(partial / STAMP, {"key": digest(key), "files": sizes})
        if folder.exists():
            folder.rename(old)
        partial.rename(folder)
        shutil.rmtree(old, ignore_errors=True)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


class Steps(ExitStack):
    """Makes steps, and until it is closed keeps other runs from replacing them."""

    def ensure(self, step: Step, skipped: str | None = None) -> bool:
        """Returns whether it had to build. Where the user skipped the stage, `skipped` is the error for that."""
        lock = step.folder.with_name(".locks") / step.folder.name
        with locked(lock.with_name(f"{lock.name}.build")):
            stale = not step.is_current(skipped is not None)
            if stale and skipped:
                raise UserError(skipped)
            if stale:
                busy = f"{step.folder.absolute()} is out of date, but a running experiment uses it; wait for that"
                with locked(lock, busy=busy), replacing(step.folder, step.key) as partial:
                    step.build(partial)
            self.enter_context(locked(lock, shared=True))
        return stale
