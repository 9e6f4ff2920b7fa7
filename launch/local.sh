#!/usr/bin/env bash
# Runs blade from this checkout, and first makes .venv if it is missing or out of date.
#   launch/local.sh demo|train|sweep|evaluate|plot|bench [FLAGS]
#   launch/local.sh test [PYTEST FLAGS]
#   launch/local.sh python [ARGUMENTS]
set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
venv=$root/.venv
pins=("$root/requirements.txt" "$root/requirements-no-deps.txt")

if ! cat "${pins[@]}" | cmp -s - "$venv/installed.txt"; then
  if [[ ! -x $venv/bin/pip ]]; then
    for python in ${PYTHON:-python3 python3.13 python3.12 python3.11} ""; do
      if [[ -z $python ]]; then
        echo "blade needs Python 3.11 or newer. Install it, or name it in PYTHON." >&2
        exit 2
      fi
      "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && break
    done
    "$python" -m venv "$venv"
  fi
  echo "Installing into $venv. This takes a minute or two, once." >&2
  "$venv/bin/python" -m pip install --quiet --requirement "${pins[0]}" >&2
  "$venv/bin/python" -m pip install --quiet --no-deps --requirement "${pins[1]}" >&2
  cat "${pins[@]}" >"$venv/installed.txt"
fi

export PYTHONPATH=$root${PYTHONPATH:+:$PYTHONPATH}
case ${1:-} in
  test) cd "$root" && exec "$venv/bin/python" -m pytest --numprocesses=2 "${@:2}" ;;
  python) exec "$venv/bin/python" "${@:2}" ;;
  *) exec "$venv/bin/python" -m blade_tpu "$@" ;;
esac
