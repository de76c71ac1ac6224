#!/usr/bin/env bash
# ST on your own data, with a small model. The settings are in recipe.yaml; --help lists the options.
set -euo pipefail
here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)

exec "$here/../../../run.sh" run custom/st1 --workdir "$here/.." "$@"
