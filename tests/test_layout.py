"""The package's layout is the one that docs/architecture.md describes."""

import re
from pathlib import Path

import espnet_dropdim
from espnet_dropdim.support.config import SHARE

PACKAGE = Path(espnet_dropdim.__file__).parent
# A part may import only from its own level or a later one.
LEVELS = [
    {"__init__", "__main__", "bin", "cli"},
    {"study"},
    {"launch"},
    {"recipe"},
    {"inference"},
    {"training"},
    {"scoring"},
    {"data"},
    {"plugin"},
    {"espnet"},
    {"nets"},
    {"dropout"},
    {"experiment"},
    {"support"},
    {"tasks"},
]


def level_of(part):
    return next(number for number, parts in enumerate(LEVELS) if part in parts)


def test_imports_run_one_way():
    for path in PACKAGE.rglob("*.py"):
        part = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        for imported in re.findall(r"(?:from|import) espnet_dropdim\.(\w+)", path.read_text()):
            if path != PACKAGE / "__init__.py":
                assert level_of(imported) >= level_of(part), f"{path} imports {imported}"


def test_the_architecture_page_names_every_part():
    page = (SHARE / "docs/architecture.md").read_text()
    folders = [f"{path.parent.name}/" for path in PACKAGE.rglob("__init__.py")]
    loose = [path.name for path in PACKAGE.glob("[!_]*.py")]
    assert sorted(loose) == ["plugin.py", "tasks.py"]
    assert [name for name in [*folders, *loose] if name not in page] == []
