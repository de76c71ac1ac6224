#!/usr/bin/env bash
# ./run.sh          the demo study
# ./run.sh test     the tests; further arguments go to pytest
# ./run.sh ARGS...  espnet-dropdim ARGS...
# Each builds .venv on first use.
set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
"$root/local/environment.sh"

if [[ $# -eq 0 ]]; then
    set -- study demo --workdir "$root/work"
elif [[ $1 == test ]]; then
    cd "$root"
    exec .venv/bin/python -m pytest "${@:2}"
fi
exec "$root/.venv/bin/espnet-dropdim" "$@"
