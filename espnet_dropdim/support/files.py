"""Reading text files, and writing files so that a kill never leaves half of one."""

import fcntl
import functools
import gzip
import hashlib
import json
import os
import secrets
import shutil
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from espnet_dropdim.support.errors import DamagedFile, Problems, UserError

MAX_LINE_CHARS = 10_000


def read_lines(path: Path, problems: Problems | None = None, max_chars: int = MAX_LINE_CHARS) -> list[str]:
    """The lines of a UTF-8 file (or .gz). Where it has LF, only that ends a line, so parallel files never slip.

    A bad line is noted in `problems` and comes back empty; without `problems` it is an error.
    """
    found = Problems() if problems is None else problems
    try:
        data = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    except (OSError, EOFError, zlib.error) as error:
        raise UserError(f"{path}: cannot be read: {getattr(error, 'strerror', None) or error}") from None
    if b"\n\0" in data or b"\0\n" in data or data.startswith((b"\xff\xfe", b"\xfe\xff")):
        raise UserError(f"{path}: is UTF-16 or binary, not UTF-8 text; save it as UTF-8")
    if b"\n" not in data and data.count(b"\r") > 1:  # as Excel for Mac saves
        data = data.replace(b"\r", b"\n")
    lines = []
    for number, raw in enumerate(data.removesuffix(b"\n").split(b"\n") if data else [], 1):
        line = ""
        try:
            line = raw.decode("utf-8").lstrip("\ufeff").rstrip("\r")
        except UnicodeDecodeError as error:
            found.add(f"{path}:{number}", f"byte 0x{raw[error.start]:02x} is not UTF-8; save the file as UTF-8")
        if len(line) > max_chars:
            found.add(f"{path}:{number}", f"the line has {len(line):,} characters; the limit is {max_chars:,}")
            line = ""
        lines.append(line)
    if problems is None:
        found.raise_any()
    return lines


def table_rows(path: Path, problems: Problems, max_chars: int = MAX_LINE_CHARS) -> Iterator[tuple[int, str, str]]:
    """(line number, id, value) of a Kaldi table. Blank lines are skipped and a repeated id is a problem."""
    seen: dict[str, int] = {}
    for number, line in enumerate(read_lines(path, problems, max_chars), 1):
        if fields := line.split(maxsplit=1):
            if seen.setdefault(fields[0], number) != number:
                problems.add(f"{path}:{number}", f"duplicate id {fields[0]!r}, first seen on line {seen[fields[0]]}")
            else:
                yield number, fields[0], fields[1].strip() if len(fields) > 1 else ""


def read_table(path: Path) -> dict[str, str]:
    """A Kaldi `id value` file. Its lines may be longer than a corpus's, since tokenising adds spaces."""
    problems = Problems()
    table = {key: value for _, key, value in table_rows(path, problems, 10 * MAX_LINE_CHARS)}
    problems.raise_any()
    return table


def is_command(entry: str) -> bool:
    """Whether Kaldi's readers would run this scp entry in a shell."""
    return entry.startswith("|") or entry.endswith("|")


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a path to write; it takes the place of `path` only once it is whole and on disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{secrets.token_hex(4)}.{path.name}.partial")  # two processes may write at once
    try:
        yield partial
        with partial.open("rb") as written:
            os.fsync(written.fileno())
        partial.replace(path)
    except OSError as error:
        error.filename = error.filename or str(path.absolute())  # a full disk names no file
        raise
    finally:
        partial.unlink(missing_ok=True)


def write_lines(path: Path, lines: Iterable[str]) -> None:
    with atomic(path) as partial, partial.open("w", encoding="utf-8", newline="\n") as file:
        file.writelines(f"{line}\n" for line in lines)


def write_table(path: Path, table: Mapping[str, object]) -> None:
    write_lines(path, (f"{key} {value}" for key, value in table.items()))


def write_json(path: Path, value: object) -> None:
    write_lines(path, [json.dumps(value, indent=2, default=str)])


def read_json(path: Path, advice: str = "restore it, or remove it") -> Any:
    """The content of one of our own JSON files, or None where it has not been written."""
    try:
        return json.loads(path.read_bytes())
    except FileNotFoundError:
        return None
    except ValueError:
        raise DamagedFile(path, advice) from None


def copy_file(source: Path, target: Path) -> None:
    with atomic(target) as partial:
        shutil.copyfile(source, partial)


def digest(value: object) -> str:
    """A fingerprint of plain settings."""
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()


@functools.lru_cache(2**16)
def _content_hash(path: Path, *state: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def digest_files(paths: Iterable[Path]) -> str:
    """A fingerprint of the content of files. The runs of a study share most of theirs, which are read once."""
    stats = [(path.absolute(), path.stat()) for path in paths]
    return digest([_content_hash(path, stat.st_ino, stat.st_size, stat.st_ctime_ns) for path, stat in stats])


def file_state(path: Path) -> str:
    """Its size and time: a fingerprint for a file too large to read."""
    stat = path.stat()
    return f"{stat.st_size} {stat.st_mtime_ns}"


@contextmanager
def locked(path: Path, shared: bool = False, busy: str | None = None) -> Iterator[None]:
    """Hold a lock that ends with the process. With a `busy` message, fail with it instead of waiting."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a+") as file:
        try:
            fcntl.flock(file, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | (fcntl.LOCK_NB if busy else 0))
        except BlockingIOError:
            raise UserError(busy) from None
        yield


@contextmanager
def working_in(folder: Path) -> Iterator[None]:
    previous = Path.cwd()
    folder.mkdir(parents=True, exist_ok=True)
    os.chdir(folder)
    try:
        yield
    finally:
        os.chdir(previous)
