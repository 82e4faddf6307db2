#!/bin/bash
# What a runner needs in a pod, whose image was not made for one. This is a part of work.sh.
# shellcheck disable=SC2154,SC2016 # work.sh shares its variables, and the hooks expand their own.

prepare_container() {
  if [[ $(PATH=$PATH:/sbin:/usr/sbin ldconfig -p 2>/dev/null) != *libicuuc* ]]; then
    # Without ICU, the runner must also be allowed to name a language, as each job makes it do.
    give_to_job DOTNET_SYSTEM_GLOBALIZATION_INVARIANT 1
    give_to_job DOTNET_SYSTEM_GLOBALIZATION_PREDEFINED_CULTURES_ONLY 0
  fi
  has docker || refuse_containers
  # Where the kernel kills only the largest process, a step fails with nothing but status 137.
  after_job+=$'\n''if grep -qs "^oom_kill [1-9]" /sys/fs/cgroup/memory{.events,/memory.oom_control}; then'
  after_job+=" echo \"::error::A process of this job ran out of memory. Raise 'min-memory'.\"; fi"
}

# The runner calls this script in place of Docker.
refuse_containers() {
  local why="This runner is a Kubernetes pod, which has no Docker for 'container:', 'services:' or"
  why+=" a Docker action. Put the job's image in the entry's 'k8s-image' instead."
  printf 'grep -q cleanup_job && exit\necho %q\nexit 1\n' "::error::$why" >"$state/no-docker.sh"
  give_to_job ACTIONS_RUNNER_CONTAINER_HOOKS "$state/no-docker.sh"
}
