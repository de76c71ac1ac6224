"""How long an audio file is, and whether all of it is there."""

import re
from pathlib import Path
from typing import Any

_UNKNOWN_SIZE = 0x7FFF0000  # a header written to a pipe claims 2 or 4 GB


def _is_cut_short(audio: Any, path: Path) -> bool:
    """libsndfile shortens a cut PCM file silently, at most logging it, and trusts a compressed one's header."""
    sizes = re.findall(
        r"^\s*(?:data|SSND|Data Size|riff|Riff size)\s*: (\d+) \(should be (\d+)\)", audio.extra_info, re.M
    )
    if any(int(real) + 8 < int(claimed) < _UNKNOWN_SIZE for claimed, real in sizes):
        return True
    if audio.format == "NIST":
        with path.open("rb") as file:
            count = re.search(rb"sample_count -i (\d+)", file.read(1024))
        return count is not None and int(count[1]) > audio.frames
    if not (audio.frames and audio.seekable()):
        return False
    margin = audio.samplerate // 10 if audio.format == "MP3" else 1  # an MP3 header's length is rough
    audio.seek(max(0, audio.frames - margin))
    return len(audio.read(1)) == 0 or "lacks an end-of-stream" in audio.extra_info


def duration(path: Path) -> float | str:
    """The length in seconds, or what is wrong with the file."""
    import soundfile

    if not path.is_file():
        return "is missing"
    try:
        audio = soundfile.SoundFile(path)
    except soundfile.LibsndfileError as error:
        return f"cannot be read as audio ({error.error_string})"
    with audio:
        try:
            if not _is_cut_short(audio, path):
                return audio.frames / audio.samplerate
        except soundfile.LibsndfileError:
            pass  # its end cannot be reached
    return "is shorter than its header says"
