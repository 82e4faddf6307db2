#!/bin/bash
# Gives Google's default image the Docker and container toolkit that AWS's has. This is a part of
# vm.sh. A failure only warns, since most jobs need neither.
# shellcheck disable=SC2154,SC2030,SC2031 # vm.sh sets the state folder, and PATH is meant to stay.

add_toolkit_repository() (
  # The pre-runner script may have set a proxy.
  local path=$PATH site=https://nvidia.github.io/libnvidia-container
  local key=/etc/apt/keyrings/nvidia-container.asc
  # shellcheck source=/dev/null
  . "$state/exports"
  PATH=$path
  # apt refuses to work if it has one repository twice, with different keys.
  grep -qrsF "$site" /etc/apt/sources.list.d && return
  curl -fsSL -m 20 --create-dirs -o $key $site/gpgkey &&
    echo "deb [signed-by=$key] $site/stable/deb/$(dpkg --print-architecture) /" \
      >/etc/apt/sources.list.d/nvidia-container.list
)

# Docker looks for the toolkit only when it starts, so the toolkit comes first.
install_docker() {
  local is_toolkit_new='' settings=/etc/docker/daemon.json
  # With systemd's cgroup driver, a reload of systemd can take the GPUs from running containers.
  if ! has docker && [[ ! -e $settings ]]; then
    echo '{"exec-opts": ["native.cgroupdriver=cgroupfs"]}' | install -Dm 644 /dev/stdin $settings
  fi
  # An image can have the toolkit and no Docker, and then nothing has registered it with Docker.
  if has nvidia-smi && ! { has nvidia-ctk && has docker; }; then
    if { has nvidia-ctk || { add_toolkit_repository && try_to_install "$PATH" nvidia-container-toolkit; }; } &&
      nvidia-ctk runtime configure --runtime=docker; then
      is_toolkit_new=yes
    else
      warn 'the NVIDIA container toolkit could not be installed, so containers get no GPU'
    fi
  fi
  if ! has docker; then
    try_to_install "$PATH" docker.io || warn 'Docker could not be installed, so container jobs will fail'
  elif [[ $is_toolkit_new && $(timeout 20 docker ps -q) ]]; then
    warn 'Docker has running containers, so it was not restarted, and new ones get no GPU'
  elif [[ $is_toolkit_new ]]; then
    systemctl restart docker || true
  fi
}
