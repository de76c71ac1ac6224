#!/usr/bin/env bash
# Builds .venv from the pinned versions, unless it is up to date. It needs no root.
#   local/environment.sh [EXTRAS]     EXTRAS: test (the default), or test,lint
# PYTHON names the interpreter to build it with.
# DROPDIM_GPU=v100 installs a torch with that card's kernels, as does seeing such a card; `other` goes back.
set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd -P)
cd "$root"
extras=${1:-test}
stamp=.venv/.installed-$extras

# PyPI's torch has kernels from compute capability 7.5 on. A choice is kept, since a login node shows no card.
torch_build() {
    local gpu=${DROPDIM_GPU:-}
    case ${gpu,,} in
        v100) echo cu126 ;;
        other) echo default ;;
        "")
            if [[ $kept != unchosen ]]; then
                echo "$kept"
            elif grep -qE '^([56]\.[0-9]|7\.[02])' <<<"$(nvidia-smi --query-gpu=compute_cap --format=csv,noheader 2>&1)"; then
                echo cu126
            else
                echo unchosen
            fi
            ;;
        *)
            echo "error: DROPDIM_GPU must be v100 or other, not $gpu" >&2
            return 1
            ;;
    esac
}
kept=$(cat .venv/.torch-build 2>/dev/null || echo unchosen)
if compgen -G '.venv/lib/*/site-packages/torch-*+cu126.dist-info' >/dev/null; then
    kept=cu126
fi
build=$(torch_build)
wanted="$root $(cat pyproject.toml local/constraints.txt | cksum)"
[[ $build == unchosen ]] || wanted+=" $build"

up_to_date() {
    [[ -x .venv/bin/python && -f $stamp && $(<"$stamp") == "$wanted" ]]
}

# Prints the interpreter's real path if it runs and is a version that we support.
probe() {
    "$@" -c 'import sys, venv; assert (3, 12) <= sys.version_info < (3, 15); print(sys.executable)' 2>/dev/null
}

find_python() {
    if [[ -n ${PYTHON:-} ]]; then
        probe "$PYTHON"
        return
    fi
    local version
    for version in 3.14 3.13 3.12; do
        # pyenv's shim exists for every installed version, but runs only once that version is selected.
        probe "python$version" || probe env "PYENV_VERSION=$version" "python$version" || continue
        return
    done
    probe python3
}

up_to_date && exit
if command -v flock >/dev/null; then # two recipes may start at once
    exec 9>.venv.lock
    flock 9
    up_to_date && exit
fi

# The two builds' CUDA libraries overwrite each other, so a change between them starts afresh.
# The old environment comes back if that fails, as it will on a node without a network.
if [[ -d .venv && $build != "$kept" && ($build == cu126 || $kept == cu126) ]]; then
    rm -rf .venv.old
    mv .venv .venv.old
    trap 'if [[ $? == 0 ]]; then rm -rf .venv.old; else rm -rf .venv && mv .venv.old .venv; fi' EXIT
fi
if ! probe .venv/bin/python >/dev/null || ! .venv/bin/python -m pip --version >/dev/null 2>&1; then
    python=$(find_python) || {
        echo "error: found no Python 3.12 to 3.14 (ESPnet's torch has no build for 3.15);" \
            "install one, or name it with PYTHON=/path/to/python" >&2
        exit 1
    }
    echo "Building .venv with $python. The first install takes some minutes and about 7 GB." >&2
    # Debian's Python cannot put pip into a venv without an extra package, but a pip outside can.
    "$python" -m venv --clear .venv >/dev/null 2>&1 ||
        { "$python" -m venv --clear --without-pip .venv && "$python" -m pip --python .venv/bin/python install -q pip; } || {
        echo "error: $python has neither ensurepip nor pip; name another with PYTHON=/path/to/python" >&2
        exit 1
    }
fi
echo "Installing the pinned packages into .venv" >&2
[[ $build == unchosen ]] || echo "$build" >.venv/.torch-build
if [[ $build == cu126 ]]; then
    # uv knows where PyTorch keeps that build, and takes nothing else from there. It has CUDA packages of its own.
    grep -vE '^(nvidia-|cuda-)' local/constraints.txt >.venv/constraints.txt
    .venv/bin/python -m pip install --quiet uv >&2
    .venv/bin/python -m uv pip install --quiet --torch-backend cu126 --constraint .venv/constraints.txt \
        --editable ".[$extras]" >&2
else
    # ESPnet 202611 declares Python below 3.14, but is pure Python and passes our tests there. uv ignores such a cap.
    .venv/bin/python -m pip install --quiet --ignore-requires-python --constraint local/constraints.txt \
        --editable ".[$extras]" >&2
fi
echo "$wanted" >"$stamp"
