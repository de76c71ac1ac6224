"""What a user sees while waiting: lines on the console, and a bar where there is a terminal."""

import logging
import multiprocessing
import sys
import time
from typing import Any, TextIO

from tqdm import tqdm

log = logging.getLogger("espnet_dropdim.progress")

SECONDS_BETWEEN_LINES = 30


class _Lines(tqdm):
    """Stands in for a bar in a log file: a plain line now and then."""

    def __init__(self, title: str, total: float | None) -> None:
        super().__init__(total=total, disable=True)
        self._title, self._total, self._done, self._shown = title, total, 0.0, time.monotonic()

    def update(self, n: Any = 1) -> None:
        self._done += n
        if self._total and time.monotonic() - self._shown > SECONDS_BETWEEN_LINES:
            log.info("%s: %.0f%%", self._title, 100 * self._done / self._total)
            self._shown = time.monotonic()


def progress_bar(title: str, total: float | None, unit: str, plain_lines: bool = True) -> tqdm:
    terminal = sys.__stderr__  # sys.stderr may be going to a job's log
    if terminal is not None and terminal.isatty() and multiprocessing.parent_process() is None:
        scale = (total or 0) > 9999
        return tqdm(total=total, desc=title, unit=unit, unit_scale=scale, leave=False, file=terminal)
    return _Lines(title, total if plain_lines else None)


def log_is_on_terminal() -> bool:
    return sys.stderr.isatty()


def show_progress(stream: TextIO | None = None) -> None:
    """Send our lines, and none of ESPnet's, to the console. The default stream is standard output."""
    log.handlers = [logging.StreamHandler(stream or sys.stdout)]
    if not logging.getLogger().handlers:  # or ESPnet's first line would add one, which would repeat all of ours
        logging.getLogger().addHandler(logging.NullHandler())
    log.setLevel(logging.INFO)
