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
  # Only a daemon that the image or the user put there is a reason to fail.
  local is_expected=''
  has dockerd && is_expected=yes
  {
    # part: install-docker
    install_docker
    # end of part
    # part: registry
    use_the_registry || true
    # end of part
    if ! docker_up; then
      docker info || true
      [[ $is_expected ]] && fail 'the Docker daemon did not come up'
    fi
    has docker || echo 'The image has no Docker, so container jobs will fail.'
    mark finished
  } >&2
  echo ready
  # part: docker-pull
  trap - EXIT
  pull_images >&2
  # end of part
}

# part: docker-pull
# The script's exports apply here, since they may say where Docker's credentials are.
pull_images() {
  local image path=$PATH images=$DOCKER_PULL
  # shellcheck source=/dev/null
  . "$state/exports"
  PATH=$path:/usr/local/bin HOME=/root
  export DOCKER_CONFIG=${job_docker:-${DOCKER_CONFIG-}}
  for image in $images; do
    docker pull -q "$image" || warn "docker-pull could not fetch $image"
  done
}
# end of part
