"""Child processes that report back, and that neither outlive their parent nor die unnoticed."""

import logging
import multiprocessing
import os
import signal
import threading
import traceback
from collections.abc import Callable, Mapping, Sequence
from logging.handlers import QueueHandler
from multiprocessing.connection import wait
from types import SimpleNamespace
from typing import Any

from espnet_dropdim.support.errors import Stopped, UserError
from espnet_dropdim.support.signals import PostponedStop

SECONDS_TO_SAVE = 60


def fork_data_loaders() -> None:
    """A forked worker starts at once, and outlives Slurm's signals (see `signals.py`). Python 3.14 would not fork."""
    multiprocessing.set_start_method("fork", force=True)


def _exit_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)


def _main(pipe: Any, work: Callable[[], Any], environment: Mapping[str, str], log_level: int | None) -> None:
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides what an interrupt does
    fork_data_loaders()
    os.environ.update(environment)
    pid = os.getpid()
    forward = SimpleNamespace(put_nowait=lambda record: os.getpid() == pid and pipe.send(("log", record)))
    handler = logging.NullHandler() if log_level is None else QueueHandler(forward)
    logging.basicConfig(level=log_level, handlers=[handler], format="%(message)s", force=True)
    try:
        pipe.send(("result", work()))
    except (UserError, OSError) as error:
        pipe.send(("error", error if isinstance(error, UserError) else UserError(error)))
    except Exception:
        pipe.send(("error", UserError(traceback.format_exc())))


class Child:
    """Runs `work`. With a `log_level`, what it logs is logged here as `poll` is called."""

    def __init__(
        self, work: Callable[[], Any], environment: Mapping[str, str], log_level: int | None, method: str = "spawn"
    ) -> None:
        context: Any = multiprocessing.get_context(method)
        self.pipe, theirs = context.Pipe(duplex=False)
        self.process = context.Process(target=_main, args=(theirs, work, environment, log_level))
        # Slurm's warning is for the parent, which queues the job again. The child inherits this mask.
        before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR2])
        self.process.start()
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
        theirs.close()
        self.result: Any = None
        self.error: UserError | None = None

    def poll(self) -> bool:
        """Whether it has ended, with a `result` or an `error`."""
        alive = self.process.is_alive()
        try:
            while self.pipe.poll():
                kind, value = self.pipe.recv()
                if kind != "log":
                    setattr(self, kind, value)
                    return True
                logging.getLogger(value.name).handle(value)
        except (EOFError, OSError):
            self.process.join()
            alive = False
        if not alive:
            code = self.process.exitcode
            how = f"was killed by {signal.Signals(-code).name}" if code < 0 else f"ended with status {code}"
            self.error = UserError(f"the process {how}" + (", perhaps for lack of memory" if code == -9 else ""))
        return not alive

    def stop(self) -> None:
        self.process.kill()
        self.process.join()
        self.pipe.close()


def wait_for_any(children: Sequence[Child], timeout: float | None = None) -> None:
    """SIGTERM or Slurm's warning ends the children first, which lets a training write its checkpoint."""

    def pass_it_on() -> None:
        for child in children:
            child.process.terminate()

    with PostponedStop(pass_it_on) as stop:
        wait([handle for child in children for handle in (child.pipe, child.process.sentinel)], timeout)
        if not stop.received:
            return
        for child in children:
            child.process.join(SECONDS_TO_SAVE)
    raise Stopped("the processes were stopped by a signal; the same command goes on")


def run_together(works: Sequence[tuple[Callable[[], Any], Mapping[str, str]]], names: Sequence[str]) -> list[Any]:
    """The results of (work, environment) pairs, each in its own process. The first failure ends them all."""
    children: list[Child] = []
    try:
        for work, environment in works:
            level = logging.WARNING if children else min(logging.getLogger().level, logging.INFO)
            children.append(Child(work, environment, level))
        running = list(children)
        while running:
            wait_for_any(running)
            running = [child for child in running if not child.poll()]
            failed = [(name, child) for name, child in zip(names, children, strict=True) if child.error]
            if failed:
                raise UserError("\n".join(f"{name}: {child.error}" for name, child in failed))
        for child in children:
            child.process.join(10)
        return [child.result for child in children]
    finally:
        for child in children:
            child.stop()
