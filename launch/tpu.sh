#!/usr/bin/env bash
# Runs blade on Cloud TPU VMs. See docs/tpu.md, or launch/tpu.sh --help.
set -euo pipefail
exec "$(dirname "${BASH_SOURCE[0]}")/local.sh" python -m launch.tpu "$@"
