#!/usr/bin/env bash
# MT on Augmented LibriSpeech En-Fr, at the DropDim paper's size. The settings are in recipe.yaml; --help lists the options.
set -euo pipefail
here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)

exec "$here/../../../run.sh" run libri_trans/mt1 --workdir "$here/.." "$@"
