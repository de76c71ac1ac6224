"""Kills a training again and again, and restarts it, until it ends."""

import itertools
import multiprocessing
import os
import random
import resource
import signal
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import torch

from espnet_dropdim.cli.commands import main as cli
from espnet_dropdim.launch.local import PRELOADED
from espnet_dropdim.training.command import train


def _context():
    """ESPnet is imported only once."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(PRELOADED)
    return context


def _work(words, room=None):
    torch.set_num_threads(1)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    os.dup2(1, 2)
    if room:
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))
    return cli(words) if words[0] == "run" else train(words[0], words[1:])


def with_room_for(room, words):
    """A limit on the size of a file stands in for a full disk."""
    with ProcessPoolExecutor(1, _context()) as pool:
        pool.submit(_work, words, room).result()


def start(words):
    """`words` are a task and its drop-in's flags, or the command line of `run`."""
    process = _context().Process(target=_work, args=(words,))
    process.start()
    return process


def finish(words):
    process = start(words)
    process.join()
    assert process.exitcode == 0


def _tear(name, words):
    """Dies with half of the third such file written."""
    write, writes = Path.write_bytes, itertools.count(1)

    def torn(path, content):
        if name in path.name and next(writes) == 3:
            write(path, content[: len(content) // 2])
            os.kill(os.getpid(), signal.SIGKILL)
        return write(path, content)

    Path.write_bytes = torn
    _work(words)


def die_while_writing(name, words):
    process = _context().Process(target=_tear, args=(name, words))
    process.start()
    process.join()
    assert process.exitcode == -signal.SIGKILL


def _writing(folder, since):
    """Whether a weight file is half written."""
    try:
        return any(path.stat().st_mtime_ns > since for path in folder.glob(".*.pth.partial"))
    except FileNotFoundError:
        return False


def survive(words, folder, kills, longest=0.1, seed=0):
    """Each kill comes up to `longest` seconds after a checkpoint, and every second one waits for a file to be written.

    Returns the kills, those that left half a weight file, and those that left a checkpoint inside an epoch.
    """
    rng, checkpoint = random.Random(seed), Path(folder, "checkpoint.pth")
    made = torn = inside = 0
    while made < kills:
        since, process = time.time_ns(), start(words)
        while process.is_alive() and not (checkpoint.exists() and checkpoint.stat().st_mtime_ns > since):
            process.join(0.02)
        process.join(rng.uniform(0, longest))
        while made % 2 and process.is_alive() and not _writing(Path(folder), since):
            pass
        if not process.is_alive():
            assert process.exitcode == 0
            return made, torn, inside
        os.kill(process.pid, signal.SIGKILL)
        process.join()
        made, torn = made + 1, torn + _writing(Path(folder), since)
        inside += bool(torch.load(checkpoint, weights_only=True)["unfinished_epoch"])
    finish(words)
    return made, torn, inside
