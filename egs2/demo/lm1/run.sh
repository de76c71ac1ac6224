#!/usr/bin/env bash
# A language model of the synthetic demo text. The settings are in recipe.yaml; --help lists the options.
set -euo pipefail
here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)

exec "$here/../../../run.sh" run demo/lm1 --workdir "$here/.." "$@"
