"""Audio files as a player plays them, through FFmpeg's libraries (PyAV).

A length is taken from a file's packets, never from its header, and a stream is always decoded from its start.
"""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import av
import numpy as np
import soundfile

from espnet_dropdim.support.errors import UserError

TOLERANCE = 0.2  # seconds by which headers and time stamps are off in sound files, through padding and rounding
MAX_AMPLITUDE = 16  # full scale is 1, and mixing or a lossy codec may overshoot it

_OPTIONS = {
    "protocol_whitelist": "file",  # a playlist may name addresses
    "max_probe_packets": "0",  # searching a WAV's samples for another codec takes longer than their features do
    "max_size": "16384",  # bytes in a packet of a WAV
}
# Before its release 19, PyAV refuses a file whose title is not UTF-8.
_LENIENT_TAGS: dict[str, Any] = {"metadata_errors": "replace"} if int(av.__version__.split(".")[0]) < 19 else {}
_FORMATS_THAT_STATE_A_LENGTH = {"au", "flac", "matroska", "mov", "nistsphere"}
_FORMATS_THAT_LIBSNDFILE_CHECKS = {"aiff", "ogg", "w64", "wav"}
_CUT_SHORT = "is shorter than its header says"
_UNKNOWN_SIZE = 0x7F000000  # a header written to a pipe claims 2 or 4 GB


class AudioError(UserError):
    """What is wrong with an audio file."""

    def __init__(self, path: Path, cause: str) -> None:
        super().__init__(path, cause)
        self.path, self.cause = path, cause

    def __str__(self) -> str:
        return f"the audio file {self.path} {self.cause}"


class AudioInfo(NamedTuple):
    seconds: float  # of a lossy file, with the few milliseconds that pad its last packet
    rate: int
    channels: int


class Decoder:
    """The first audio stream of an open file."""

    def __init__(self, path: Path, container: av.container.InputContainer) -> None:
        if not container.streams.audio:
            raise AudioError(path, "has no audio stream")
        self.path, self.container, self.stream = path, container, container.streams.audio[0]
        codec = self.stream.codec_context
        if codec is None or not codec.sample_rate:
            raise AudioError(path, "cannot be read as audio (its codec is unknown)")
        self.codec, self.rate, self.channels = codec.name, codec.sample_rate, codec.layout.nb_channels
        self.format = container.format.name.split(",")[0]
        self.start_time = (container.start_time or 0) / av.time_base  # a player's time 0

    def blocks(self) -> Iterator[np.ndarray]:
        """The sound in order, as float32 arrays of (samples, channels). A gap in the time stamps is silence."""
        position = 0
        for frame in self._frames():
            if (frame.sample_rate, frame.layout.nb_channels) != (self.rate, self.channels):
                raise AudioError(self.path, "changes its sample rate or its channels midway; convert it to WAV or FLAC")
            gap = 0 if frame.time is None else round((frame.time - self.start_time) * self.rate) - position
            if gap > 0 and self.format == "flac":
                raise AudioError(self.path, f"is damaged at {position / self.rate:.1f} s")
            if gap > TOLERANCE * self.rate:
                for done in range(0, gap, self.rate):
                    yield np.zeros((min(self.rate, gap - done), self.channels), np.float32)
                position += gap
            yield self._samples(frame)
            position += frame.samples

    def _frames(self) -> Iterator[av.AudioFrame]:
        for packet in self.container.demux(self.stream):
            try:
                yield from self.stream.decode(packet)
            except av.InvalidDataError:
                if self.format != "mp3":  # where tags lie among the packets, and players skip them
                    raise

    def _samples(self, frame: av.AudioFrame) -> np.ndarray:
        samples = frame.to_ndarray()
        samples = samples.T if frame.format.is_planar else samples.reshape(-1, self.channels)
        if samples.dtype.kind == "f":
            if self.codec.startswith("pcm_"):
                self._check_range(samples)
            return samples.astype(np.float32, copy=False)
        full_scale = np.float32(2 ** (8 * samples.itemsize - 1))
        if samples.dtype.kind == "u":
            return (samples - full_scale) / full_scale
        return samples.astype(np.float32) / full_scale

    def _check_range(self, samples: np.ndarray) -> None:
        peak = np.abs(samples).max(initial=0)
        if not np.isfinite(peak):
            raise AudioError(self.path, "has samples that are not finite")
        if peak > MAX_AMPLITUDE:
            raise AudioError(
                self.path,
                f"has float samples as large as {peak:.0f}, where full scale is 1; "
                "scale them to the range -1 to 1, or save them as integers",
            )

    def measure(self) -> AudioInfo:
        """Its length, without decoding it. A file that was cut short is an error."""
        if self.codec.startswith("pcm_f"):  # only the samples tell whether they are in range
            seconds = sum(map(len, self.blocks())) / self.rate
        elif self.codec.startswith("pcm_") and self.stream.duration:  # a seek is exact, so a talk need not be read
            self.container.seek(self.stream.duration - 1, stream=self.stream)
            seconds = self._end_of_packets()
            if not seconds:  # the header's length was wrong
                self.container.seek(0, stream=self.stream)
                seconds = self._end_of_packets()
        else:
            seconds = self._end_of_packets()
        if self._is_cut_short(seconds):
            raise AudioError(self.path, _CUT_SHORT)
        return AudioInfo(seconds, self.rate, self.channels)

    def _end_of_packets(self) -> float:
        stream = self.stream
        assert stream.time_base is not None
        end, total, last = 0, 0, None
        for packet in self.container.demux(stream):
            if packet.size:
                last = packet
                total += packet.duration or 0
                end = max(end, (packet.pts or 0) + (packet.duration or 0))
        if last is not None and self._is_incomplete(last):
            raise AudioError(self.path, _CUT_SHORT)
        by_time_stamps, by_packets = float(end * stream.time_base) - self.start_time, float(total * stream.time_base)
        # The time stamps start again where files were joined.
        return by_packets if by_packets > by_time_stamps + TOLERANCE else max(by_time_stamps, 0)

    def _is_incomplete(self, last_packet: av.Packet) -> bool:
        if self.format in ("aac", "flac"):  # where only the decoder can tell
            try:
                self.stream.decode(last_packet)
            except av.InvalidDataError:
                return True
        return last_packet.is_corrupt and self.format == "caf"

    def _is_cut_short(self, seconds: float) -> bool:
        if self.format in _FORMATS_THAT_LIBSNDFILE_CHECKS:
            return _libsndfile_misses_the_end(self.path)
        # An MP3 states its length in the tag that also delays its start. Without one, FFmpeg estimates it.
        if self.format not in _FORMATS_THAT_STATE_A_LENGTH and not (self.format == "mp3" and self.start_time):
            return False
        if self.stream.duration is not None and self.stream.time_base is not None:
            stated = float(self.stream.duration * self.stream.time_base)
        else:  # the whole file's length, which may be that of a longer video
            stated = (self.container.duration or 0) / av.time_base if len(self.container.streams) == 1 else 0
        is_exact = self.format in ("au", "flac", "nistsphere")
        return seconds < stated - (0 if is_exact else TOLERANCE)


def _libsndfile_misses_the_end(path: Path) -> bool:
    """FFmpeg plays a cut WAV or Ogg file as far as it goes, and says nothing. libsndfile logs what is missing."""
    try:
        with soundfile.SoundFile(path) as file:
            log = file.extra_info
    except soundfile.LibsndfileError:  # a codec that it does not know
        return False
    sizes = re.findall(r"^\s*(?:data|SSND|Data Size|riff|Riff size)\s*: (\d+) \(should be (\d+)\)", log, re.M)
    is_cut = any(int(real) + 8 < int(claimed) < _UNKNOWN_SIZE for claimed, real in sizes)
    return is_cut or "lacks an end-of-stream" in log


@contextmanager
def open_audio(path: Path) -> Iterator[Decoder]:
    """Whatever goes wrong with the file, also while it is decoded, is an AudioError."""
    if not path.is_file():
        raise AudioError(path, "is missing")
    if not path.stat().st_size:
        raise AudioError(path, "is empty")
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The demuxer did not use")  # only a WAV has a max_size
            container = av.open(str(path.absolute()), "r", container_options=_OPTIONS, **_LENIENT_TAGS)
        with container:
            yield Decoder(path, container)
    except av.FFmpegError as error:
        raise AudioError(path, f"cannot be read as audio ({error.strerror})") from None
