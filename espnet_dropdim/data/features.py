"""The features of a whole data folder: ark files, feats.scp, frame counts, checksums and CMVN statistics."""

import shutil
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import kaldiio
import numpy as np
import soundfile
import soxr

from espnet_dropdim.data import DIMENSIONS
from espnet_dropdim.data.frontend import HOP, SAMPLE_RATE, compute_features
from espnet_dropdim.support.errors import UserError
from espnet_dropdim.support.files import read_table, write_table
from espnet_dropdim.support.parallel import parallel_map
from espnet_dropdim.support.progress import log, progress_bar

BYTES_PER_SECOND = 4 * DIMENSIONS * SAMPLE_RATE // HOP
SECONDS_WORTH_A_PROCESS = 1800


class Clip(NamedTuple):
    id: str
    start: float
    end: float
    speed: float


Recordings = list[tuple[Path, list[Clip]]]


def read_recordings(data: Path) -> Recordings:
    """Each audio file of a data folder, with its clips in time order."""
    speeds = read_table(data / "utt2speed") if (data / "utt2speed").exists() else {}
    clips: dict[str, list[Clip]] = {}
    for key, segment in read_table(data / "segments").items():
        recording, start, end = segment.split()
        clips.setdefault(recording, []).append(Clip(key, float(start), float(end), float(speeds.get(key, 1))))
    paths = read_table(data / "wav.scp")
    return [(Path(paths[name]).absolute(), sorted(own, key=lambda clip: clip.start)) for name, own in clips.items()]


def _seconds(recordings: Recordings) -> float:
    return sum((clip.end - clip.start) / clip.speed for _, clips in recordings for clip in clips)


def check_disk_space(folders: list[Path], where: Path) -> None:
    """Say what the features of these data folders will take, and refuse if `where` has less."""
    seconds = sum(_seconds(read_recordings(data)) for data in folders)
    needed, free = 1.02 * seconds * BYTES_PER_SECOND, shutil.disk_usage(where).free
    message = (
        f"features for {seconds / 3600:.1f} hours need {needed / 1e9:.2f} GB of disk, and {free / 1e9:.2f} GB are free"
    )
    if needed > free:
        raise UserError(f"{message} in {where.absolute()}; make room, or choose another --workdir")
    log.info(message)


def read_clips(path: Path, clips: list[Clip], wanted_rate: int = SAMPLE_RATE) -> Iterator[tuple[str, np.ndarray]]:
    """Mono samples. Speed perturbation reads the audio as if it had another rate, as sox's `speed` does."""
    try:
        with soundfile.SoundFile(path) as audio:
            whole = None if audio.seekable() else audio.read(audio.frames, dtype="float32")  # as GSM and G.721 are not
            for key, start, end, speed in clips:
                first, last = (min(round(time * audio.samplerate), audio.frames) for time in (start, end))
                if whole is None and first != audio.tell() and last > first:
                    audio.seek(first)
                samples = audio.read(last - first, dtype="float32") if whole is None else whole[first:last]
                if last - first - len(samples) > audio.samplerate // 10:  # an MP3 header's length is rough
                    raise UserError(f"{path}: the audio ends before its header says, inside {key}")
                if not np.isfinite(samples).all():
                    raise UserError(f"{path}: the samples of {key} are not all finite")
                samples = samples.mean(1) if samples.ndim > 1 else samples
                rate = audio.samplerate * speed
                yield key, samples if rate == wanted_rate else soxr.resample(samples, rate, wanted_rate)
    except soundfile.SoundFileError as error:
        raise UserError(f"{path}: cannot be read as audio: {error}") from None


def _write_ark(recordings: Recordings, kind: str, ark: Path) -> tuple[dict[str, tuple[int, int, int]], np.ndarray]:
    """Returns each utterance's (offset, frames, checksum), and the sums of the features and their squares."""
    entries, sums = {}, np.zeros((2, DIMENSIONS))
    with ark.open("wb") as file:
        for path, clips in recordings:
            for key, samples in read_clips(path, clips):
                features = compute_features(samples, kind, seed=key)
                entries[key] = (file.tell() + len(key.encode()) + 1, len(features), zlib.crc32(features.data))
                kaldiio.save_ark(file, {key: features})
                sums += features.sum(0, dtype=np.float64), np.square(features).sum(0, dtype=np.float64)
    return entries, sums


def _chunks(recordings: Recordings) -> list[Recordings]:
    """Whole recordings, one ark's worth at a time. The cut does not depend on the number of jobs."""
    target = min(max(_seconds(recordings) / 128, 300), 3600)
    chunks: list[Recordings] = []
    filled = target
    for recording in recordings:
        if filled >= target:
            chunks.append([])
            filled = 0
        chunks[-1].append(recording)
        filled += _seconds([recording])
    return chunks


def write_features(data: Path, kind: str, folder: Path, final_folder: Path, jobs: int) -> None:
    """Write into `folder`, which will be renamed to `final_folder`. Each audio file is opened once."""
    recordings = read_recordings(data)
    chunks, seconds = _chunks(recordings), _seconds(recordings)
    work = [(chunk, kind, folder.absolute() / f"feats.{number}.ark") for number, chunk in enumerate(chunks, 1)]
    results = parallel_map(_write_ark, work, min(jobs, int(seconds / SECONDS_WORTH_A_PROCESS)))
    rows: dict[str, tuple] = {}
    sums = np.zeros((2, DIMENSIONS))
    with progress_bar(f"features of {data.name}", round(seconds), "s") as bar:
        for (entries, chunk_sums), (chunk, _, ark) in zip(results, work, strict=True):
            rows |= {key: (f"{final_folder / ark.name}:{offset}", *rest) for key, (offset, *rest) in entries.items()}
            sums += chunk_sums
            bar.update(int(_seconds(chunk)))
    for column, name in enumerate(["feats.scp", "utt2num_frames", "utt2checksum"]):
        write_table(folder / name, {key: rows[key][column] for key in sorted(rows)})
    np.savez(folder / "feats_stats.npz", count=sum(row[1] for row in rows.values()), sum=sums[0], sum_square=sums[1])
