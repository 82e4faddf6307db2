#!/bin/bash
# The gate that every boot runs, as the user who runs it there. No image is made if it fails.
set -euo pipefail

read -ra words <<<"${MODEL:?}"
runuser -u runner -- docker info >/dev/null
runuser -u runner -- bash /tmp/gpu.sh 1 0 "${words[@]}"
