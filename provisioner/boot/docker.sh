#!/bin/bash
# Waits for Docker, and pulls images. This is a part of vm.sh.
# shellcheck disable=SC2154,SC2034 # vm.sh sets the state folder, and steps.sh reads the step.

docker_up() {
  has docker || return 0
  if has_systemd; then systemctl start --no-block docker || true; fi
  local tries=15
  has dockerd && tries=120
  until timeout 20 docker info >/dev/null 2>&1; do
    ((--tries)) || return 1
    sleep 1
  done
}

# This runs beside work.sh, and prints a line once that may start the runner.
prepare_docker() {
  trap 'report_failure $? >&2' EXIT
  {
    if ! docker_up; then
      docker info || true
      has dockerd && fail 'the Docker daemon did not come up'
    fi
    has docker || echo 'The image has no Docker, so container jobs will fail.'
    mark finished
  } >&2
  echo ready
}
