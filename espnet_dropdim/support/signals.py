"""Putting off SIGTERM and Slurm's warning, so that a training can write its checkpoint first."""

import os
import signal
import threading
from collections.abc import Callable
from types import FrameType
from typing import ClassVar

STOP_SIGNALS = (signal.SIGTERM, signal.SIGUSR2)  # Slurm sends the second shortly before a job's time limit


class PostponedStop:
    """Within this block those signals are only noted. They take their usual effect at `deliver`, or at its end."""

    blocks_open: ClassVar[int] = 0

    def __init__(self, on_signal: Callable[[], None] = lambda: None) -> None:
        self.received: list[int] = []
        self._on_signal = on_signal
        self._usual: dict[int, Callable[[int, FrameType | None], object] | int | None] = {}

    def _note(self, number: int, _: FrameType | None) -> None:
        self.received.append(number)
        self._on_signal()

    def __enter__(self) -> "PostponedStop":
        if threading.current_thread() is threading.main_thread():  # no other may handle signals
            self._usual = {number: signal.signal(number, self._note) for number in STOP_SIGNALS}
            PostponedStop.blocks_open += 1
        return self

    def __exit__(self, *_: object) -> None:
        PostponedStop.blocks_open -= bool(self._usual)
        while self._usual:
            signal.signal(*self._usual.popitem())
        while self.received:
            signal.raise_signal(self.received.pop(0))

    def deliver(self) -> None:
        """This returns only where the program's own handler does."""
        if self.received:
            self.__exit__()
            self.__enter__()


def _exit_with_parent(parent: int) -> None:
    """When it ends, or sends SIGTERM itself."""
    while os.getppid() == parent:
        received = signal.sigtimedwait([signal.SIGTERM], 0.2)
        if received and received.si_pid == parent:
            break
    os._exit(0)


def _shield_forked_child() -> None:
    """Slurm signals every process of a job, and a data loader's worker that died would take the training with it."""
    if PostponedStop.blocks_open:
        signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
        threading.Thread(target=_exit_with_parent, args=(os.getppid(),), daemon=True).start()


os.register_at_fork(after_in_child=_shield_forked_child)
