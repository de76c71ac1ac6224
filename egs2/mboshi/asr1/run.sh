#!/usr/bin/env bash
# ASR on Mboshi, with a small model and joint CTC. The settings are in recipe.yaml; --help lists the options.
set -euo pipefail
here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)

exec "$here/../../../run.sh" run mboshi/asr1 --workdir "$here/.." "$@"
