#!/usr/bin/env bash
# ASR on the synthetic demo corpus. The settings are in recipe.yaml; --help lists the options.
set -euo pipefail
here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)

exec "$here/../../../run.sh" run demo/asr1 --workdir "$here/.." "$@"
