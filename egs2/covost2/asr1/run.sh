#!/usr/bin/env bash
# ASR on CoVoST 2, at the DropDim paper's size. The settings are in recipe.yaml; --help lists the options.
set -euo pipefail
here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)

exec "$here/../../../run.sh" run covost2/asr1 --workdir "$here/.." "$@"
