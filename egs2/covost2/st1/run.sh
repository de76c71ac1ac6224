#!/usr/bin/env bash
# ST on CoVoST 2, at the DropDim paper's size. The settings are in recipe.yaml; --help lists the options.
set -euo pipefail
here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)

exec "$here/../../../run.sh" run covost2/st1 --workdir "$here/.." "$@"
