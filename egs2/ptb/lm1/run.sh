#!/usr/bin/env bash
# A language model of the Penn Treebank. The settings are in recipe.yaml; --help lists the options.
set -euo pipefail
here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)

exec "$here/../../../run.sh" run ptb/lm1 --workdir "$here/.." "$@"
