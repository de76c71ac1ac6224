"""A step makes one folder. It reruns when its inputs or settings change, and is never seen half made."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from espnet_dropdim.support.errors import UserError
from espnet_dropdim.support.files import FORMAT, digest, locked, read_record, write_json

STAMP = ".stamp.json"


@dataclass(frozen=True)
class Step:
    folder: Path
    key: object  # the settings, and fingerprints of the inputs
    build: Callable[[Path], None]  # is given an empty folder
    still_valid: Callable[[bool], bool] = lambda skipped: True  # for inputs that only a build discovers

    def is_current(self, skipped: bool) -> bool:
        return is_whole(self.folder, self.key) and self.still_valid(skipped)


def is_whole(folder: Path, key: object) -> bool:
    """Whether the folder was made for this key, and still has each of its files."""
    stamp = read_record(folder / STAMP)
    if stamp is None or (stamp["format"], stamp["key"]) != (FORMAT, digest(key)):
        return False
    return all((folder / name).exists() for name in stamp["files"])


@contextmanager
def replacing(folder: Path, key: object) -> Iterator[Path]:
    """Yield an empty folder that takes the place of `folder` once the block has ended well."""
    if folder.exists() and not (folder / STAMP).exists() and any(folder.iterdir()):
        raise UserError(f"{folder.absolute()} was not made by a recipe, so it is left alone; choose another --workdir")
    partial, old = (folder.with_name(f".{folder.name}.{state}") for state in ("partial", "old"))
    for leftover in (partial, old):
        shutil.rmtree(leftover, ignore_errors=True)
    partial.mkdir(parents=True)
    try:
        yield partial
        files = sorted(str(path.relative_to(partial)) for path in [*partial.glob("*"), *partial.glob("*/*")])
        write_json(partial / STAMP, {"format": FORMAT, "key": digest(key), "files": files[:10_000]})
        if folder.exists():
            folder.rename(old)
        partial.rename(folder)
    finally:
        for leftover in (partial, old):
            shutil.rmtree(leftover, ignore_errors=True)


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
