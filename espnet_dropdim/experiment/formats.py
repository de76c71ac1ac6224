"""Each kind of file that we store, with the version of its format. migrations.py brings older ones up to date."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from espnet_dropdim.experiment import migrations
from espnet_dropdim.support.config import Config
from espnet_dropdim.support.errors import DamagedFile, UserError
from espnet_dropdim.support.files import read_json, write_json

_RUN_AGAIN = "run its recipe or study again, which rebuilds it"


@dataclass(frozen=True)
class FileFormat:
    keys: tuple[str, ...]  # a file that lacks one of these is damaged
    upgrades: tuple[Callable[[Config, Path], Config], ...] = ()  # from format 1 to 2, from 2 to 3, …
    advice: str = _RUN_AGAIN  # for a damaged file

    @property
    def version(self) -> int:
        return len(self.upgrades) + 1

    def upgraded(self, content: object, path: Path) -> Config:
        """What was read from `path`, in the current format."""
        if not isinstance(content, dict):
            raise DamagedFile(path.absolute(), self.advice)
        version = content.get("format", 1)
        if version > self.version:
            raise UserError(f"{path.absolute()} is in format {version}, from a later release; upgrade to read it")
        if any(key not in content for key in self.keys):
            raise DamagedFile(path.absolute(), self.advice)
        for upgrade in self.upgrades[version - 1 :]:
            content = upgrade(content, path)
        return content

    def read(self, path: Path) -> Config | None:
        """None where it has not been written."""
        content = read_json(path.absolute(), self.advice)
        return None if content is None else self.upgraded(content, path)

    def read_if_whole(self, path: Path) -> Config | None:
        """None too where it is damaged, for a file that can be made again."""
        try:
            return self.read(path)
        except DamagedFile:
            return None

    def marked(self, content: Config) -> Config:
        return {"format": self.version} | {key: value for key, value in content.items() if key != "format"}

    def write(self, path: Path, content: Config) -> None:
        write_json(path, self.marked(content))


STAMP = FileFormat(("key", "files"), (migrations.stamp_with_sizes,))
CORPUS = FileFormat(("corpus", "sets", "watched"))
EXPERIMENT = FileFormat(("recipe", "data", "finished"), (migrations.experiment_with_settings,))
DECODING = FileFormat(("inference",))
LENGTH_BONUS = FileFormat(("penalty",))
HISTORY = FileFormat(("epochs",))
PROVENANCE = FileFormat(("starts",))
ANALYSIS = FileFormat(("settings",))
CHECKPOINT = FileFormat(
    ("settings", "model"), (migrations.checkpoint_after_an_epoch,), "remove it to train from the start"
)
EXPORT = FileFormat(("task", "inference"), (migrations.export_with_text_forms,), advice="export the model again")
RUN_RECORD = FileFormat(("settings", "sets"), (migrations.run_record_with_identity,), "restore it, or remove it")
