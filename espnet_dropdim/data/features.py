"""The features of a whole data folder: ark files, feats.scp, frame counts, checksums and CMVN statistics."""

import shutil
import zlib
from pathlib import Path
from typing import NamedTuple

import kaldiio
import numpy as np

from espnet_dropdim.data import DIMENSIONS, SAMPLE_RATE
from espnet_dropdim.data.audio import Clip, read_clips
from espnet_dropdim.data.frontend import HOP, compute_features
from espnet_dropdim.support.errors import UserError
from espnet_dropdim.support.files import atomic, digest, file_state, read_json, read_table, write_json, write_table
from espnet_dropdim.support.parallel import parallel_map
from espnet_dropdim.support.progress import log, progress_bar

BYTES_PER_SECOND = 4 * DIMENSIONS * SAMPLE_RATE // HOP
SECONDS_WORTH_A_PROCESS = 1800


Recordings = list[tuple[Path, list[Clip]]]


class ArkIndex(NamedTuple):
    """What one ark file holds."""

    entries: dict[str, tuple[int, int, int]]  # each utterance's offset, frames and checksum
    sums: list[list[float]]  # of the features, and of their squares


def read_recordings(data: Path) -> Recordings:
    """Each audio file of a data folder, with its clips in time order."""
    speeds, channels = (
        read_table(path) if path.exists() else {} for path in (data / "utt2speed", data / "utt2channel")
    )
    clips: dict[str, list[Clip]] = {}
    for key, segment in read_table(data / "segments").items():
        recording, start, end = segment.split()
        channel = int(channels[key]) if key in channels else None
        clip = Clip(key, float(start), float(end), float(speeds.get(key, 1)), channel)
        clips.setdefault(recording, []).append(clip)
    paths = read_table(data / "wav.scp")
    return [(Path(paths[name]).absolute(), sorted(own, key=lambda clip: clip.start)) for name, own in clips.items()]


def _seconds(recordings: Recordings) -> float:
    return sum((clip.end - clip.start) / clip.speed for _, clips in recordings for clip in clips)


def _workshop(features: Path) -> Path:
    """Where a set's ark files wait until all are written, so that a kill loses none that is finished."""
    return features.with_name(f".{features.name}.arks")


def check_disk_space(folders: list[Path], where: Path) -> None:
    """Say what the features of these data folders will take, and refuse if the features folder `where` has less."""
    seconds = sum(_seconds(read_recordings(data)) for data in folders)
    finished = sum(ark.stat().st_size for data in folders for ark in _workshop(where.parent / data.name).glob("*.ark"))
    needed, free = max(0, 1.02 * seconds * BYTES_PER_SECOND - finished), shutil.disk_usage(where).free
    message = (
        f"features for {seconds / 3600:.1f} hours need {needed / 1e9:.2f} GB of disk, and {free / 1e9:.2f} GB are free"
    )
    if needed > free:
        raise UserError(f"{message} in {where.absolute()}; make room, or choose another --workdir")
    log.info(message)


def _write_ark(recordings: Recordings, kind: str, ark: Path) -> ArkIndex:
    """Where an earlier run finished this file, only its index is read."""
    index_file = ark.with_suffix(".json")
    if ark.exists() and index_file.exists():
        return ArkIndex(*read_json(index_file))
    entries, sums = {}, np.zeros((2, DIMENSIONS))
    with atomic(ark) as partial, partial.open("wb") as file:
        for path, clips in recordings:
            for key, samples in read_clips(path, clips):
                features = compute_features(samples, kind, seed=key)
                entries[key] = (file.tell() + len(key.encode()) + 1, len(features), zlib.crc32(features.data))
                kaldiio.save_ark(file, {key: features})
                sums += features.sum(0, dtype=np.float64), np.square(features).sum(0, dtype=np.float64)
    index = ArkIndex(entries, sums.tolist())
    write_json(index_file, index)
    return index


def _ark_name(recordings: Recordings, kind: str) -> str:
    """A name that changes with anything that the ark file is made from."""
    states = [file_state(path) if path.exists() else None for path, _ in recordings]
    return f"{digest([recordings, states, kind])}.ark"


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
    """Write into `folder`, which will be renamed to `final_folder`. Each audio file is decoded once."""
    recordings = read_recordings(data)
    chunks, seconds = _chunks(recordings), _seconds(recordings)
    workshop = _workshop(folder.absolute().with_name(final_folder.name))
    arks = [workshop / _ark_name(chunk, kind) for chunk in chunks]
    for outdated in set(workshop.glob("*.ark")) - set(arks):
        outdated.unlink()
    work = [(chunk, kind, ark) for chunk, ark in zip(chunks, arks, strict=True)]
    indexes = parallel_map(_write_ark, work, min(jobs, int(seconds / SECONDS_WORTH_A_PROCESS)))
    rows: dict[str, tuple[str, int, int]] = {}
    sums = np.zeros((2, DIMENSIONS))
    with progress_bar(f"features of {data.name}", round(seconds), "s") as bar:
        for number, (index, chunk) in enumerate(zip(indexes, chunks, strict=True), 1):
            for key, (offset, frames, checksum) in index.entries.items():
                rows[key] = (f"{final_folder}/feats.{number}.ark:{offset}", frames, checksum)
            sums += index.sums
            bar.update(int(_seconds(chunk)))
    for column, name in enumerate(["feats.scp", "utt2num_frames", "utt2checksum"]):
        write_table(folder / name, {key: rows[key][column] for key in sorted(rows)})
    np.savez(folder / "feats_stats.npz", count=sum(row[1] for row in rows.values()), sum=sums[0], sum_square=sums[1])
    for number, ark in enumerate(arks, 1):
        ark.rename(folder / f"feats.{number}.ark")
    shutil.rmtree(workshop)
