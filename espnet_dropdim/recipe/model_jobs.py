"""The door to ESPnet. Importing it takes seconds, so only a job that needs a model comes through here."""

import contextlib
import functools
import logging
import shutil
from collections.abc import Iterator
from pathlib import Path

from espnet_dropdim.support.errors import UserError
from espnet_dropdim.support.progress import log


@contextlib.contextmanager
def job_log(path: Path) -> Iterator[None]:
    """Everything that ESPnet says goes to the file, and so does the traceback of a crash."""
    path.parent.mkdir(parents=True, exist_ok=True)
    root = logging.getLogger()
    with path.open("a", encoding="utf-8", buffering=1) as file, contextlib.redirect_stderr(file):
        handler, level = logging.StreamHandler(file), root.level
        handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s: %(message)s"))
        root.addHandler(handler)
        root.setLevel(logging.INFO)
        try:
            yield
        except (UserError, OSError) as error:
            root.error(error)
            raise
        except Exception as error:
            root.exception("the job failed")
            raise UserError(f"{type(error).__name__}: {error}\nThe traceback is in {path.absolute()}") from error
        finally:
            root.removeHandler(handler)
            root.setLevel(level)


@functools.cache
def count_gpus(asked: int | None) -> int:
    """`--ngpu` where given, else 1 where torch can use a GPU."""
    if asked is not None or not shutil.which("nvidia-smi"):
        return asked or 0
    from espnet_dropdim.support.devices import gpu_problem

    if problem := gpu_problem():
        log.warning("running on the CPU, since %s", problem)
    return int(problem is None)
