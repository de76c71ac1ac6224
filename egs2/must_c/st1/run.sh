#!/usr/bin/env bash
# ST on MuST-C, at the DropDim paper's size. The settings are in recipe.yaml; --help lists the options.
set -euo pipefail
here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)

exec "$here/../../../run.sh" run must_c/st1 --workdir "$here/.." "$@"
