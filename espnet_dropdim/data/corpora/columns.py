"""What the columns of a manifest mean, under the names that corpora and toolkits give them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from espnet_dropdim.support.errors import UserError

# Of several names for one thing, the earliest is used, and the other columns are ignored.
_NAMES = {
    "id": "id utt_id utterance_id uttid segment_id",
    "audio": "audio audio_filepath audio_path audio_file path wav wav_path wav_filename file file_name filename "
    "file_path filepath",
    "speaker": "speaker speaker_id client_id spk_id spk",
    "transcript": "transcript transcription src_text sentence text source_text source src",
    "translation": "translation tgt_text target_text target tgt",
}
_TIME_NAMES = {
    "start": "start begin tmin xmin onset offset from",
    "end": "end stop tmax xmax to",
    "duration": "duration dur length",
}
_UNITS = dict.fromkeys(("s", "sec", "secs", "seconds"), 1.0) | dict.fromkeys(("ms", "msec", "milliseconds"), 0.001)
_LOOKS_LIKE_A_TIME = re.compile(r"(?<![a-z])(start|end|begin|stop|offset|onset|from|to)(time|sec)?(?![a-z])")


@dataclass(frozen=True)
class Columns:
    """Where each thing stands in a row."""

    names: list[str]  # as `plain_name` gives them
    places: dict[str, int]
    units: dict[str, float]  # seconds in one unit of each time

    def row(self, cells: Sequence[str]) -> dict[str, str]:
        return {meaning: cells[place] for meaning, place in self.places.items()}

    def is_repeated_in(self, cells: Sequence[str]) -> bool:
        """Whether a row is the header again, as where files were joined."""
        return all(plain_name(cell) == name for cell, name in zip(cells, self.names, strict=False))


def plain_name(name: str) -> str:
    """`duration_s` for `Duration (s)`."""
    return "_".join(re.findall(r"[^\W_]+", name.lower()))


def _time_and_unit(name: str) -> tuple[str, float | None]:
    """(`start`, 0.001) for `start_time_ms`. The unit is None where the name has none."""
    parts = [part for part in name.split("_") if part not in ("time", "t", "in")]
    unit = _UNITS[parts.pop()] if parts and parts[-1] in _UNITS else None
    return "_".join(parts).removesuffix("time"), unit


def _first(wanted: Sequence[str], names: Sequence[str]) -> int | None:
    return next((names.index(name) for name in wanted if name in names), None)


def _places(names: list[str], langs: tuple[str, str]) -> dict[str, int]:
    known = {meaning: spellings.split() for meaning, spellings in _NAMES.items()}
    for side, lang in zip(("transcript", "translation"), map(plain_name, langs), strict=True):
        known[side] += [lang, f"text_{lang}"]
    places = {meaning: _first(spellings, names) for meaning, spellings in known.items()}
    times = [_time_and_unit(name)[0] for name in names]
    for meaning, spellings in _TIME_NAMES.items():
        places[meaning] = names.index(meaning) if meaning in names else _first(spellings.split(), times)
    if places["end"] is None and "onset" in times and "offset" in times:  # as annotation tools call the two
        places["end"] = times.index("offset")
    return {meaning: place for meaning, place in places.items() if place is not None}


def is_header(cells: Sequence[str], langs: tuple[str, str]) -> bool:
    """Whether a row names two columns, or is nothing but the name of the audio's."""
    places = _places([plain_name(cell) for cell in cells], langs)
    if len(cells) == 1:
        return "audio" in places
    return len(set(places.values())) >= 2 and not set(places) <= set(_TIME_NAMES)


def _time_units(names: list[str], places: dict[str, int], origin: str) -> dict[str, float]:
    """Other columns are ignored, but ignoring times would give every row its whole recording."""
    unknown = [name for place, name in enumerate(names) if place not in places.values()]
    unknown = [name for name in unknown if _LOOKS_LIKE_A_TIME.search(name)]
    if unknown and not ("start" in places and places.keys() & {"end", "duration"}):
        raise UserError(f"{origin}: give times in columns named `start` and `end`, in seconds, not {unknown[0]!r}")
    units = {meaning: _time_and_unit(names[places[meaning]])[1] for meaning in _TIME_NAMES if meaning in places}
    if None in units.values() and 0.001 in units.values():
        named = " and ".join(repr(names[places[meaning]]) for meaning in units)
        raise UserError(f"{origin}: only one of {named} names its unit; end both names in _s or _ms")
    return {meaning: unit or 1.0 for meaning, unit in units.items()}


def read_header(cells: Sequence[str], langs: tuple[str, str], origin: str) -> Columns:
    names = [plain_name(cell) for cell in cells]
    places = _places(names, langs)
    if repeated := [names[place] for place in places.values() if names.count(names[place]) > 1]:
        raise UserError(f"{origin}: the column {repeated[0]!r} is there twice")
    if not places.keys() & {"audio", "transcript", "translation"}:
        raise UserError(f"{origin}: there is no `audio`, `transcript` or `translation` among: {', '.join(names)}")
    if "audio" not in places:
        return Columns(names, {meaning: place for meaning, place in places.items() if meaning not in _TIME_NAMES}, {})
    if "end" in places or "start" not in places:  # a duration alone only describes the file
        places.pop("duration", None)
    return Columns(names, places, _time_units(names, places, origin))
