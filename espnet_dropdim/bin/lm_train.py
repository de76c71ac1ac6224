"""Drop-in for `espnet2.bin.lm_train`."""

from collections.abc import Sequence

from espnet_dropdim.espnet.imports import quick_imports
from espnet_dropdim.support.errors import exit_on_error

with quick_imports(command=True):
    from espnet_dropdim.training.command import train


@exit_on_error()
def main(cmd: Sequence[str] | None = None) -> None:
    train("lm", cmd)


if __name__ == "__main__":
    main()
