#!/bin/bash
# The gate that every boot runs, as the user who runs it there. No image is made if it fails.
set -euo pipefail

[[ $(runuser -u runner -- docker info --format '{{.CgroupDriver}}') == cgroupfs ]]

if [[ -z ${MODEL:-} ]]; then
  echo 'The build machine has no GPU, so this checks only that a driver was built.'
  dkms status -k "$(uname -r)" | grep installed
  exit
fi
read -ra words <<<"$MODEL"
runuser -u runner -- bash /tmp/gpu.sh 1 0 "${words[@]}"
