#!/usr/bin/env bash
# MT from Mboshi to French, with a small model. The settings are in recipe.yaml; --help lists the options.
set -euo pipefail
here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)

exec "$here/../../../run.sh" run mboshi/mt1 --workdir "$here/.." "$@"
