"""Finding the Python files that a config names, as in `type: "my_module:MyNoise"`, without running them."""

import importlib.util
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib.machinery import PathFinder
from pathlib import Path

from espnet_dropdim.support.config import flatten
from espnet_dropdim.support.files import digest_files


def names_a_class(kind: object) -> bool:
    """Whether a noise's `type` is a user's own MODULE:CLASS."""
    return isinstance(kind, str) and ":" in kind


@contextmanager
def importing_from(folders: Sequence[Path]) -> Iterator[None]:
    """Python also looks in these folders, after its own. Processes that start meanwhile, such as ranks, do too."""
    added = [str(folder) for folder in dict.fromkeys(folders) if str(folder) not in sys.path]
    sys.path.extend(added)
    try:
        yield
    finally:
        for folder in added:
            sys.path.remove(folder)


def source_file(module: str) -> Path | None:
    """None where Python would not find it."""
    top, *inner = module.split(".")
    spec = importlib.util.find_spec(top) if top.isidentifier() and top != "__main__" else None
    for name in inner:
        spec = spec and PathFinder.find_spec(f"{spec.name}.{name}", spec.submodule_search_locations or [])
    return Path(spec.origin) if spec and spec.origin and spec.has_location else None


def content_of_user_code(config: Mapping[str, object], folders: Sequence[Path]) -> dict[str, str]:
    """A fingerprint of each such module that can be found. A finished model needs none of them."""
    kinds = [str(kind) for key, kind in flatten(config).items() if key.endswith(".type") and names_a_class(kind)]
    with importing_from(folders):
        files = {module: source_file(module) for module in (kind.partition(":")[0] for kind in kinds)}
    return {f"the module {module}": digest_files([file]) for module, file in files.items() if file}
