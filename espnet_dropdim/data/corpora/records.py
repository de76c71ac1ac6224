"""What every corpus reader is given, and what it gives back."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from espnet_dropdim.support.errors import Problems
from espnet_dropdim.support.files import read_lines

if TYPE_CHECKING:
    from espnet_dropdim.data.decoder import AudioError, AudioInfo

Measured = dict[Path, "AudioInfo | AudioError"]

AUDIO_SUFFIXES = (
    *(".wav", ".flac", ".opus", ".ogg", ".sph", ".mp3", ".m4a", ".aac", ".webm", ".oga", ".wma", ".amr"),
    *(".aif", ".aiff", ".caf", ".mp4", ".mkv", ".mov", ".avi"),
)


@dataclass(slots=True)
class Utterance:
    id: str
    origin: str  # file:line, for messages
    transcript: str | None = None
    translation: str | None = None
    audio: Path | None = None
    start: float = 0.0
    end: float | None = None  # None: the end of the file
    speaker: str = ""
    group: str = ""  # utterances of one group stay together when a validation set is split off
    channel: int | None = None  # counted from 0. None: all of them, mixed


Sets = dict[str, list[Utterance]]


@dataclass
class Source:
    """A corpus on disk. Readers go through it, so that it knows each problem and each file that was read."""

    root: Path
    src_lang: str
    tgt_lang: str
    translates: bool = True  # whether the task does. It settles what a manifest's only text, `tgt_text`, is
    problems: Problems = field(default_factory=Problems)  # these stop every task
    audio_problems: Problems = field(default_factory=Problems)  # these stop only the tasks that use speech
    measured: Measured = field(default_factory=dict)  # the audio files seen so far
    is_common_voice: bool = False  # which is published with a few broken clips. They are left out
    touched: set[Path] = field(default_factory=set)
    ignored: list[Path] = field(default_factory=list)  # what looks like data, but belongs to no set

    def lines(self, path: Path) -> list[str] | None:
        """None where the file cannot be read, which is then a noted problem."""
        self.touched.add(path)
        with self.problems.collecting():
            return read_lines(path, self.problems)
        return None

    def measure(self, audio: Path) -> "AudioInfo | AudioError":
        from espnet_dropdim.data.audio import measure

        if audio not in self.measured:
            self.measured[audio] = measure(audio)
        return self.measured[audio]

    def listing(self, folder: Path) -> list[Path]:
        self.touched.add(folder)
        return sorted(path for path in folder.iterdir() if not path.name.startswith("."))

    def aligned(self, paths: Sequence[Path], rows: tuple[Path, int] | None = None) -> list[list[str]]:
        """The lines of files that run in parallel, with each other and with the `rows` of an index file.

        Blank lines past the end are dropped. Files that do not match are a problem, and come back padded.
        """
        texts = {path: self.lines(path) for path in paths}
        counts = dict([rows] if rows else []) | {path: len(lines) for path, lines in texts.items() if lines is not None}
        size = rows[1] if rows else min(counts.values(), default=0)
        if size > min(counts.values(), default=0) or any(
            "".join((lines or [])[size:]).strip() for lines in texts.values()
        ):
            self.problems.append("line counts differ: " + ", ".join(f"{path} has {n}" for path, n in counts.items()))
        columns = [((lines or []) + [""] * size)[:size] for lines in texts.values()]
        while not rows and columns[0] and not any(column[-1].strip() for column in columns):
            for column in columns:
                column.pop()
        return columns


@dataclass(frozen=True)
class Download:
    """A free corpus. The checksum is over the text of `files`, since a host may repack the archive."""

    url: str
    files: Sequence[str]
    sha256: str


@dataclass(frozen=True)
class Corpus:
    """How to find and read one corpus. Patterns may hold {src} and {tgt}."""

    read: Callable[[Source], Sets]
    marker: str  # a path that exists under its top folder, or "" where the given path is read as it is
    help: str  # where to get it, and its layout
    valid: str = "dev"  # the set to validate on; it is split off `train` where the reader gives none
    archives: Sequence[str] = ()  # a name pattern for each archive that it comes in
    language_pairs: bool = False  # whether its sets are named by pair, as in train.en-de
    streams: bool = False  # whether it is text for a language model, which is used as it stands
    download: Download | None = None
    generate: Callable[[Path], None] | None = None


def is_audio(path: Path) -> bool:
    return path.suffix.lower() in AUDIO_SUFFIXES


def find_audio(path: Path) -> Path:
    """`path`, or else the file of the same stem that it was transcoded to."""
    if path.exists() or not path.parent.exists():
        return path
    stem = path.with_suffix("") if is_audio(path) else path
    candidates = (stem.with_name(stem.name + suffix) for suffix in AUDIO_SUFFIXES)
    return next((candidate for candidate in candidates if candidate.exists()), path)


def seconds(value: object, what: str, origin: str, problems: Problems) -> float:
    """A time in seconds, with a decimal point or comma. A bad one is a noted problem."""
    try:
        time = float(str(value).replace(",", "."))
    except ValueError:
        time = -1
    if 0 <= time < float("inf"):
        return time
    problems.add(origin, f"{what} must be a number of seconds, 0 or more, not {value!r}")
    return 0.0
