"""Clips of audio files, as mono samples at the rate that a model wants."""

from collections import deque
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soxr

from espnet_dropdim.data import MAX_SECONDS, SAMPLE_RATE
from espnet_dropdim.data.decoder import TOLERANCE, AudioError, AudioInfo, open_audio


class Clip(NamedTuple):
    id: str
    start: float
    end: float
    speed: float = 1.0
    channel: int | None = None  # None: all of them, mixed


def measure(path: Path) -> AudioInfo | AudioError:
    """A file's length, rate and channels, or what is wrong with it."""
    try:
        with open_audio(path) as decoder:
            return decoder.measure()
    except AudioError as error:
        return error


def _mono(samples: np.ndarray, channel: int | None) -> np.ndarray:
    """The mean of the channels. Where they cancel, as two in opposite phase do, the loudest of them."""
    channels = samples.shape[1]
    if channel is not None or channels == 1:
        return np.ascontiguousarray(samples[:, channel or 0])
    mean = np.ascontiguousarray(samples).mean(1)
    powers = np.einsum("tc,tc->c", samples, samples)
    power_if_unrelated = powers.mean() / channels
    return np.ascontiguousarray(samples[:, powers.argmax()]) if mean @ mean < 0.1 * power_if_unrelated else mean


def read_clips(path: Path, clips: Sequence[Clip], rate: int = SAMPLE_RATE) -> Iterator[tuple[str, np.ndarray]]:
    """(id, samples) of each clip, by start time. The file is decoded once, and only one clip's worth is kept.

    Speed perturbation reads the audio as if it had another rate, as sox's `speed` does.
    """
    with open_audio(path) as decoder:
        blocks = decoder.blocks()
        kept: deque[np.ndarray] = deque()
        kept_from = kept_to = 0  # in samples
        for clip in sorted(clips, key=lambda clip: clip.start):
            first, last = round(clip.start * decoder.rate), round(clip.end * decoder.rate)
            while True:
                while kept and kept_from + len(kept[0]) <= first:
                    kept_from += len(kept.popleft())
                if kept_to >= last or (block := next(blocks, None)) is None:
                    break
                kept.append(block)
                kept_to += len(block)
            if last - kept_to > TOLERANCE * decoder.rate:
                raise AudioError(path, f"ends at {kept_to / decoder.rate:.2f} s, inside {clip.id}")
            samples = np.concatenate(kept) if kept else np.zeros((0, decoder.channels), np.float32)
            samples = _mono(samples[first - kept_from : last - kept_from], clip.channel)
            played_rate = decoder.rate * clip.speed
            yield clip.id, samples if played_rate == rate else soxr.resample(samples, played_rate, rate)


def check_clip(path: Path) -> float:
    """The seconds of a file that is one utterance. It is an error if a model cannot take it."""
    with open_audio(path) as decoder:
        seconds = decoder.measure().seconds
    if seconds < 0.025:  # one frame
        raise AudioError(path, "is empty" if not seconds else f"is all but empty: it lasts {seconds:.3f} s")
    if seconds > MAX_SECONDS:
        raise AudioError(path, f"lasts {seconds:.0f} s and the limit is {MAX_SECONDS} s; cut it into sentences")
    return seconds


def read_clip(path: Path, rate: int = SAMPLE_RATE) -> np.ndarray:
    """The samples of a file that is one utterance, with the errors of `check_clip`."""
    [(_, samples)] = read_clips(path, [Clip(path.name, 0, check_clip(path))], rate)
    return samples
