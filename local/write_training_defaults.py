"""Adds the installed ESPnet's training defaults, and our own flags', to experiment/training_defaults.yaml.

Run it after adding a training flag, and under each version of ESPnet that we support. It keeps the entries that are
there, since a stored run has left out every setting that was at one of them.
"""

import json
from pathlib import Path

import yaml

from espnet_dropdim.experiment.identity import HARMLESS
from espnet_dropdim.support.config import read_yaml
from espnet_dropdim.tasks import TASKS
from espnet_dropdim.training.command import TRAINING_TASKS

TABLE = Path(__file__).parents[1] / "espnet_dropdim/experiment/training_defaults.yaml"
HEADER = "# The defaults of the training flags. local/write_training_defaults.py writes this file.\n"


def parser_defaults(task: str) -> dict:
    actions = TRAINING_TASKS[task].get_parser()._actions
    defaults = {action.dest: action.default for action in actions if action.dest not in (*HARMLESS, "help")}
    return json.loads(json.dumps(defaults))


def main() -> None:
    old = read_yaml(TABLE)
    tasks = {task: parser_defaults(task) | old["all"] | old.get(task, {}) for task in TASKS}
    shared = {
        key: value for key, value in tasks["asr"].items() if all((key, value) in t.items() for t in tasks.values())
    }
    table = {task: {key: value for key, value in own.items() if key not in shared} for task, own in tasks.items()}
    TABLE.write_text(HEADER + yaml.safe_dump({"all": shared} | table, default_flow_style=None, width=120))


if __name__ == "__main__":
    main()
