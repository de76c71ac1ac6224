"""Errors that a user can put right. They are printed without a traceback."""

import difflib
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class UserError(ValueError):
    """Says what is wrong, where, and what to do."""


class Unsupported(UserError):
    """ESPnet's own command can do this, and ours cannot."""


class Stopped(UserError):
    """Child processes ended because their parent passed a signal on."""


class OutOfGpuMemory(UserError):
    """A run that shared its GPU may still fit alone."""


class DamagedFile(UserError):
    """One of our own files is empty or cut short. A caller that can make it again does so."""

    def __init__(self, path: object, advice: str = "") -> None:
        super().__init__(f"{path} is damaged; {advice}" if advice else path)


class Problems(list[str]):
    """Collects everything that is wrong with an input, so that one run reports it all."""

    def add(self, where: object, what: str) -> None:
        self.append(f"{where}: {what}")

    @contextmanager
    def collecting(self) -> Iterator[None]:
        """Note a UserError instead of raising it."""
        try:
            yield
        except UserError as error:
            self.append(str(error))

    def raise_any(self) -> None:
        if self:
            raise UserError("\n".join(self))


def check_names(names: Iterable[object], legal: Iterable[str], what: str) -> None:
    """Refuse the names that are not legal, with the nearest spelling and the legal ones."""
    legal = sorted(legal)
    unknown = []
    for name in names:
        if name not in legal:
            nearest = difflib.get_close_matches(str(name).lower(), legal, n=1)
            unknown.append(repr(name) + (f" (did you mean {nearest[0]!r}?)" if nearest else ""))
    if unknown:
        raise UserError(f"unknown {what} {', '.join(unknown)}; the legal values are: {', '.join(legal)}")


@contextmanager
def exit_on_error() -> Iterator[None]:
    """Wrap an entry point: a user's mistake or a file error ends in one message and status 1."""
    try:
        yield
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        raise SystemExit(141) from None
    except (UserError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        raise SystemExit(1) from None
    except KeyboardInterrupt:
        print("interrupted; run the same command to go on", file=sys.stderr)
        raise SystemExit(130) from None
